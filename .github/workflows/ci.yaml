name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # In the workspace, where rust-cache looks.
  CARGO_TARGET_DIR: ${{ github.workspace }}/target

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  archive:
    # The archive needs the glibc that it was built with, or a later one.
    runs-on: ubuntu-22.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: make dist ENGINE=v8
      - run: pip install uv && scripts/check-install.sh dist/*.tar.gz
      - run: scripts/check-install.sh dist/*.whl
      - uses: actions/upload-artifact@v4
        with: { name: derivant, path: dist/ }

  cargo-install:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: pip install uv && scripts/setup.sh build && scripts/check-install.sh --git --debug

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: docker compose config --quiet
      - run: docker build -t derivant .
      - run: scripts/setup.sh kafka && scripts/check-image.sh derivant
