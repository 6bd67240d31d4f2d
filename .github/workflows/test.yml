name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        # torch and the tools are tested on 3.15. vLLM and SGLang accept 3.11, and text-generation-webui ships 3.13.
        python: ["3.11", "3.13", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - name: Install the compiled build
        run: python -m pip install ".[${{ matrix.python == '3.15' && 'test' || 'test-base' }}]"
        env:
          SAFEDECODE_COMPILE: "1"
      - name: Test the compiled build
        run: pytest -q -n 2
      - name: Test the pure build
        run: python -m pytest -q -n 2 tests/streaming tests/decoding
      - if: matrix.python == '3.15' && runner.os == 'Linux'
        run: ruff check . && ruff format --check . && mypy

  tokenizers-1x:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: bash .ci/run tokenizers_1x no_compiler

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: pipx run cibuildwheel==4.4.0
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
