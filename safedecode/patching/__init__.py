"""`install`, `run` and `enable`: guard the tokenizer libraries of a program that cannot be edited.

`run` (through `startup/sitecustomize.py`) and `enable` (through a `.pth` file) enter at `activation.py`,
which calls `install` when a library is first imported. `installation.py` passes each imported module to
`libraries.py`, which selects its patches. `patch_set.py` applies and undoes them.
"""
