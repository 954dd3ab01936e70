# Written by `wheelset ci` from [tool.wheelset]. Change that, and run it again.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  pull_request:
  workflow_dispatch:

permissions: {}

concurrency:
  group: release-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  REQUIREMENT: nox
  WHEELSET_BUILDER: cibuildwheel
  WHEELSET_PLATFORMS: "linux-x86_64 linux-aarch64 musllinux-x86_64 musllinux-aarch64 windows-x86_64 windows-aarch64 macos-x86_64 macos-aarch64"

jobs:
  plan:
    name: Plan
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python -m pip install -- "$REQUIREMENT"
      - run: nox --session workflow -- --check
      - run: nox --no-dependencies --session plan sdist
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: result-sdist
          path: |
            .nox/wheelset/steps/sdist*
          include-hidden-files: true
          if-no-files-found: error
          compression-level: 0
          overwrite: true

  build:
    name: Build ${{ matrix.platform }} ${{ matrix.part }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, part: cpu, runner: ubuntu-24.04 }
          - { platform: linux-x86_64, part: cuda, runner: ubuntu-24.04 }
          - { platform: linux-x86_64, part: vulkan, runner: ubuntu-24.04 }
          - { platform: linux-x86_64, part: opencl, runner: ubuntu-24.04 }
          - { platform: linux-aarch64, part: cpu, runner: ubuntu-24.04-arm }
          - { platform: linux-aarch64, part: cuda, runner: ubuntu-24.04-arm }
          - { platform: linux-aarch64, part: vulkan, runner: ubuntu-24.04-arm }
          - { platform: linux-aarch64, part: opencl, runner: ubuntu-24.04-arm }
          - { platform: musllinux-x86_64, part: cpu, runner: ubuntu-24.04 }
          - { platform: musllinux-x86_64, part: vulkan, runner: ubuntu-24.04 }
          - { platform: musllinux-x86_64, part: opencl, runner: ubuntu-24.04 }
          - { platform: musllinux-aarch64, part: cpu, runner: ubuntu-24.04-arm }
          - { platform: musllinux-aarch64, part: vulkan, runner: ubuntu-24.04-arm }
          - { platform: musllinux-aarch64, part: opencl, runner: ubuntu-24.04-arm }
          - { platform: windows-x86_64, part: cpu, runner: windows-2022 }
          - { platform: windows-x86_64, part: cuda, runner: windows-2022 }
          - { platform: windows-x86_64, part: vulkan, runner: windows-2022 }
          - { platform: windows-x86_64, part: opencl, runner: windows-2022 }
          - { platform: windows-aarch64, part: cpu, runner: windows-11-arm }
          - { platform: windows-aarch64, part: vulkan, runner: windows-11-arm }
          - { platform: windows-aarch64, part: opencl, runner: windows-11-arm }
          - { platform: macos-x86_64, part: cpu, runner: macos-15-intel }
          - { platform: macos-aarch64, part: cpu, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 300
    permissions:
      contents: read
    env:
      WHEELSET_PLATFORMS: ${{ matrix.platform }}
      PART: ${{ matrix.part }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python -m pip install -- "$REQUIREMENT"
      # What gets published is never built from a cache.
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ".nox/wheelset/ccache"
          key: ccache-${{ matrix.platform }}-${{ matrix.part }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.platform }}-${{ matrix.part }}-
          lookup-only: ${{ startsWith(github.ref, 'refs/tags/') }}
      - run: nox --session setup
        if: runner.os == 'macOS'
      - run: nox --session preflight
      - run: nox --no-dependencies --tags "build-$WHEELSET_PLATFORMS-$PART"
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: build-${{ matrix.platform }}-${{ matrix.part }}
          path: |
            .nox/wheelset/steps/build-*
          include-hidden-files: true
          if-no-files-found: error
          compression-level: 0
          overwrite: true

  merge:
    name: Merge and audit ${{ matrix.platform }}
    needs: build
    strategy:
      fail-fast: false
      matrix:
        platform:
          - linux-x86_64
          - linux-aarch64
          - musllinux-x86_64
          - musllinux-aarch64
          - windows-x86_64
          - windows-aarch64
          - macos-x86_64
          - macos-aarch64
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python -m pip install -- "$REQUIREMENT"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: build-${{ matrix.platform }}-*
          merge-multiple: true
          path: ".nox/wheelset/steps"
      - run: nox --no-dependencies --session "merge-$PLATFORM" "audit-$PLATFORM"
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: result-merge-${{ matrix.platform }}
          path: |
            .nox/wheelset/steps/merge-*
            .nox/wheelset/steps/audit-*
          include-hidden-files: true
          if-no-files-found: error
          compression-level: 0
          overwrite: true

  verify:
    name: Verify ${{ matrix.platform }}
    needs: merge
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-24.04 }
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm }
          - { platform: windows-x86_64, runner: windows-2022 }
          - { platform: windows-aarch64, runner: windows-11-arm }
          - { platform: macos-x86_64, runner: macos-15-intel }
          - { platform: macos-aarch64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      WHEELSET_PLATFORMS: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python -m pip install -- "$REQUIREMENT"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: result-merge-${{ matrix.platform }}
          merge-multiple: true
          path: ".nox/wheelset/steps"
      - run: nox --no-dependencies --session setup pythons "verify-$WHEELSET_PLATFORMS"
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: result-verify-${{ matrix.platform }}
          path: |
            .nox/wheelset/steps/verify-*
          include-hidden-files: true
          if-no-files-found: error
          compression-level: 0
          overwrite: true

  verify-in-container:
    name: Verify ${{ matrix.platform }}
    needs: merge
    strategy:
      fail-fast: false
      matrix:
        include:
          - platform: musllinux-x86_64
            runner: ubuntu-24.04
            image: "quay.io/pypa/musllinux_1_2_x86_64@sha256:dda7de39913af3c23f545dac5f73eca70a05ca8b030f518c587f8abd740ee3d0"
            prepare: "apk add --no-cache qemu-x86_64"
          - platform: musllinux-aarch64
            runner: ubuntu-24.04-arm
            image: "quay.io/pypa/musllinux_1_2_aarch64@sha256:9f39d449253e828321c748953154385febda6a1b71e4d03fec13a58294371a39"
            prepare: "apk add --no-cache qemu-aarch64 cargo"
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      WHEELSET_PLATFORMS: ${{ matrix.platform }}
      IMAGE: ${{ matrix.image }}
      PREPARE: ${{ matrix.prepare }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: result-merge-${{ matrix.platform }}
          merge-multiple: true
          path: ".nox/wheelset/steps"
      # Not `container:`, because actions do not run in musl containers on Arm.
      - run: |
          docker run --rm --interactive --volume "$GITHUB_WORKSPACE:$GITHUB_WORKSPACE" \
            --workdir "$PWD" --env PREPARE --env REQUIREMENT --env WHEELSET_BUILDER \
            --env WHEELSET_PLATFORMS -- "$IMAGE" sh -e <<'END'
          {
            sh -ec "$PREPARE"
            git config --global safe.directory '*'
            python3.13 -m venv /tmp/nox
            /tmp/nox/bin/pip install -- "$REQUIREMENT"
            /tmp/nox/bin/nox --no-dependencies --session "verify-$WHEELSET_PLATFORMS"
          } </dev/null
          END
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: result-verify-${{ matrix.platform }}
          path: |
            .nox/wheelset/steps/verify-*
          include-hidden-files: true
          if-no-files-found: error
          compression-level: 0
          overwrite: true

  gate:
    name: Gate
    needs: [plan, merge, verify, verify-in-container]
    # It must fail when an earlier job has: GitHub counts a skipped check as passed.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python -m pip install -- "$REQUIREMENT"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: result-*
          merge-multiple: true
          path: ".nox/wheelset/steps"
      - run: nox --no-dependencies --session sdist-build companions gate
      - run: nox --session summary
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: dist
          path: dist
          if-no-files-found: error
          compression-level: 0
          overwrite: true

  publish:
    name: Publish
    needs: gate
    if: github.event_name == 'push' && startsWith(github.ref, 'refs/tags/')
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    environment: pypi
    permissions:
      contents: read
      id-token: write # for trusted publishing, and to sign the attestations
      attestations: write # to store them
    env:
      WHEELSET_INDEX: pypi
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python -m pip install -- "$REQUIREMENT"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: dist
          path: dist
      - uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        if: ${{ !github.event.repository.private }}
        with:
          subject-checksums: "dist/SHA256SUMS"
      - run: nox --session publish

  announce:
    name: GitHub release
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # to create the release
    steps:
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: dist
          path: dist
      - run: >-
          gh release create --verify-tag --generate-notes -- "$GITHUB_REF_NAME"
          dist/*.whl dist/*.tar.gz dist/SHA256SUMS dist/release.json dist/report.html
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
