name: test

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
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # pip has an OpenCL driver for x86-64 Linux and Windows, and macOS has its own.
      - if: runner.os == 'Linux' && runner.arch == 'ARM64'
        uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: pocl
          create-args: --override-channels --channel conda-forge pocl-cpu>=7.1
          init-shell: none
      - if: runner.os == 'Linux' && runner.arch == 'ARM64'
        run: echo "OCL_ICD_VENDORS=$MAMBA_ROOT_PREFIX/envs/pocl/etc/OpenCL/vendors" >> "$GITHUB_ENV"
      - run: python make.py test
