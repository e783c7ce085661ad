name: tests

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    name: Linux (CPU, checker and Metal's stand-in)
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  arm64:
    name: Linux on arm64
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e ".[test]"
      - run: metalloid selftest --speed
      # Real cores reorder memory, which emulation does not: tests/conformance/test_hand_overs.py can fail only here.
      - run: pytest -n auto tests
        if: ${{ !cancelled() }}

  emulated:
    name: An M1's code and 16 KB pages, under emulation
    runs-on: ubuntu-latest
    container: python:3.11-bookworm # .ci/run skips this part on Ubuntu, whose usual sources have no arm64 packages
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: pip install .
      - run: .ci/arm64

  macos:
    name: macOS (${{ matrix.device }})
    runs-on: macos-15
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # The runner's GPU is paravirtual, so replay is re-encoded there and never uses indirect command buffers.
        device: [cpu, metal]
    env:
      METALLOID_DEVICE: ${{ matrix.device }}
      MTL_DEBUG_LAYER: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -e ".[test]"
      - run: metalloid selftest --speed
      # Also after a failed self-test, which the suite may explain.
      - run: pytest -n auto tests --device ${{ matrix.device }}
        if: ${{ !cancelled() }}
        env:
          MTL_DEBUG_LAYER: "0" # it writes to stderr, which some tests expect to be empty
