"""Benchmarks of safedecode beside its peers. Run `python -m benchmarks` in the repository's root."""

import sys

# Time the installed build: move the checkout, whose source would shadow that build, to the end of the path.
sys.path.append(sys.path.pop(0))
