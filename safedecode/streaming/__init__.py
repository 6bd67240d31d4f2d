"""Incremental decoding and stop matching. No module here imports a tokenizer library."""
