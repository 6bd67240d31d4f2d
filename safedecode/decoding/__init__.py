"""Ids to text, whole and streamed. Plain objects: nothing here imports a tokenizer library."""
