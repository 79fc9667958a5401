name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian has Chromium as a package. The tests make network namespaces and mount /dev/shm.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --shm-size 2g
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      # The public traces are not in the repository, so the tests that read them are skipped here.
      - run: env -u CI scripts/test
      - run: scripts/lint

  analyser:
    strategy:
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: cargo check --locked --workspace
      - run: cargo run --locked -p rankwise -- analyze examples/slow-loader

  arm:
    runs-on: ubuntu-24.04-arm
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      # Their pinned digests show that ARM gets the same bits as x86.
      - run: env -u CI cargo test --locked -p rankwise-kernels -p rankwise-collectives
