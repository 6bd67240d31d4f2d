"""Name the package that a command lacks, as it may after `pip install --no-deps`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import click

# Top-level module -> the distribution that provides it.
_DISTRIBUTIONS = {
    "google": "protobuf",
    "huggingface_hub": "huggingface-hub",
    "safetensors": "safetensors",
    "sentencepiece": "sentencepiece",
    "tabulate": "tabulate",
    "tqdm": "tqdm",
}


@contextmanager
def report_missing_package(command_name: str) -> Iterator[None]:
    """Convert the failed import of a dependency to a one-line error. Usable as a decorator."""
    try:
        yield
    except ModuleNotFoundError as error:
        distribution = _DISTRIBUTIONS.get((error.name or "").partition(".")[0])
        if distribution is None:
            raise
        message = f"{command_name} needs the package {distribution}; run `pip install {distribution}`"
        raise click.ClickException(message) from error
