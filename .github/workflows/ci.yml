name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  check:
    name: ${{ matrix.sessions }} on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2022, macos-15]
        sessions: ["setup tests"]
        include:
          - { runner: ubuntu-24.04, sessions: lint }
          - { runner: ubuntu-24.04, sessions: container }
          - { runner: ubuntu-24.04, sessions: "setup slow" }
          - { runner: windows-2022, sessions: smoke }
          - { runner: windows-11-arm, sessions: installs }
          - { runner: macos-15, sessions: smoke }
          - { runner: macos-15-intel, sessions: smoke }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          # The loader is tested on each of these. The last one runs wheelset.
          python-version: |
            3.9
            3.10
            3.12
            3.13
            3.13t
            3.11
          cache: pip
          cache-dependency-path: pyproject.toml
        if: runner.os == 'Linux'
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
          cache: pip
          cache-dependency-path: pyproject.toml
        if: runner.os != 'Linux'
      - run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring debootstrap runc
        if: matrix.sessions == 'container'
      - run: python -m pip install nox
      - name: Install the compilers and emulators that only the tests use
        if: runner.os == 'Linux' && startsWith(matrix.sessions, 'setup')
        env:
          WHEELSET_PLATFORMS: ${{ runner.arch == 'X64' && 'linux-aarch64,windows-x86_64,' || '' }}macos-aarch64
        run: |
          sudo apt-get update && sudo apt-get install --yes llvm musl-tools
          nox --session setup
      - run: xargs nox --session <<<"$SESSIONS"
        env:
          SESSIONS: ${{ matrix.sessions }}
