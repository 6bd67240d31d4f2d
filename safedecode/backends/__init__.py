"""One module per tokenizer library. No module imports its library at import time."""
