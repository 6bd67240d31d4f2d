"""Compare safedecode with its peers, check that their outputs agree, and print Markdown tables."""

import argparse
import importlib
import logging
import os
import platform
import sys
import time
from importlib.metadata import version

from safedecode.ids import IS_COMPILED

from . import environment, output, vocabularies

# Each part is a module with a `run_benchmarks(vocabulary_names)` that yields results.
_PARTS = ("tokenizers1", "server", "streaming", "decoding", "lifecycle", "interfaces")
_LIBRARIES = (
    "transformers",
    "tokenizers",
    "sentencepiece",
    "tiktoken",
    "splintr-rs",
    "fastokens",
    "gigatoken",
    "numpy",
)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=_PARTS, action="append", help="run only this part; repeatable")
    parser.add_argument(
        "--vocabulary", choices=vocabularies.NAMES, action="append", help="use only this one; repeatable"
    )
    parser.add_argument("--details", action="store_true", help="print every case with its ratio and floor")
    parser.add_argument("--chart", default="docs/speed.svg", help="the chart's path (default: %(default)s)")
    return parser.parse_args()


def run_part(part, vocabulary_names):
    start_time = time.perf_counter()
    results = list(importlib.import_module(f".{part}", __package__).run_benchmarks(vocabulary_names))
    print(f"{part}: {len(results)} cases in {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
    return results


def format_environment():
    build = "compiled" if IS_COMPILED else "pure"
    machine = f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores"
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    separate_peer = f"in its own environment, tokenizers {environment.TOKENIZERS_VERSION}"
    return f"The {build} build. {machine}; {versions}; {separate_peer}."


def main():
    arguments = parse_arguments()
    logging.getLogger("safedecode").setLevel(logging.ERROR)
    logging.getLogger("transformers").setLevel(logging.ERROR)
    parts = arguments.only or _PARTS
    vocabulary_names = arguments.vocabulary or vocabularies.NAMES
    results = [result for part in parts for result in run_part(part, vocabulary_names)]
    if arguments.details:
        print(output.format_details(results), end="\n\n")
    print(output.format_summary(results, is_published=True))
    print(f"\nOther rows:\n\n{output.format_summary(results, is_published=False)}")
    print(f"\nCases below their floor:\n\n{output.format_floor_misses(results) or 'None.'}")
    print(f"\n{format_environment()}")
    if IS_COMPILED and "tokenizers1" in parts and not arguments.vocabulary:
        output.draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
