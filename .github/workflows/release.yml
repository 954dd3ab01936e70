# Written by `wheelset ci` from [tool.wheelset] in "examples/kernels". Change that, and run it again.
name: Release

on:
  push:
    tags: ["v[0-9]*", "[0-9]*"]
  pull_request:
  workflow_dispatch:

permissions: {}

concurrency:
  group: release.yml-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  REQUIREMENT: "."
  WHEELSET_SMALL: ${{ github.event_name == 'pull_request' }}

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
      - name: Install wheelset
        run: python -m pip install -- "$REQUIREMENT"
        shell: bash
        working-directory: .
      - run: nox --session workflow -- --check
      - run: nox --session plan -- --workflow

  build:
    name: ${{ matrix.job }}
    needs: [plan]
    strategy:
      fail-fast: false
      matrix:
        include:
          - job: sdist
            runner: ubuntu-24.04
          - job: build-linux-x86_64-cpu
            runner: ubuntu-24.04
          - job: build-linux-aarch64-cpu
            runner: ubuntu-24.04-arm
          - job: build-musllinux-x86_64-cpu
            runner: ubuntu-24.04
          - job: build-musllinux-aarch64-cpu
            runner: ubuntu-24.04-arm
          - job: build-windows-x86_64-cpu
            runner: windows-2022
          - job: build-windows-aarch64-cpu
            runner: windows-11-arm
          - job: build-macos-x86_64-cpu
            runner: macos-15-intel
          - job: build-macos-aarch64-cpu
            runner: macos-15
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions:
      contents: read
    env:
      WHEELSET_JOB: ${{ matrix.job }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - name: Install wheelset
        run: python -m pip install -- "$REQUIREMENT"
        shell: bash
        working-directory: .
      # What gets published is never built from a cache.
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ".nox/wheelset/ccache"
          key: ccache-${{ matrix.job }}-at-${{ github.sha }}
          restore-keys: ccache-${{ matrix.job }}-at-
          lookup-only: ${{ startsWith(github.ref, 'refs/tags/') }}
      # In the runner's own shell: on Windows, Git's bash would hide MSVC's `link` behind its own.
      - run: nox --session job
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: result-${{ matrix.job }}
          path: ".nox/wheelset/outgoing"
          include-hidden-files: true
          if-no-files-found: ignore
          compression-level: 0
          retention-days: 7
          overwrite: true
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ failure() || cancelled() }}
        with:
          name: logs-${{ matrix.job }}
          path: |
            .nox/wheelset/logs
            .nox/wheelset/failed
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
          overwrite: true

  build-backend:
    name: ${{ matrix.job }}
    needs: [plan, build]
    # It runs after another platform has failed.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - job: build-linux-x86_64-cuda
            runner: ubuntu-24.04
            reads: result-build-linux-x86_64-cpu
          - job: build-linux-x86_64-vulkan
            runner: ubuntu-24.04
            reads: result-build-linux-x86_64-cpu
          - job: build-linux-x86_64-opencl
            runner: ubuntu-24.04
            reads: result-build-linux-x86_64-cpu
          - job: build-linux-aarch64-cuda
            runner: ubuntu-24.04-arm
            reads: result-build-linux-aarch64-cpu
          - job: build-linux-aarch64-vulkan
            runner: ubuntu-24.04-arm
            reads: result-build-linux-aarch64-cpu
          - job: build-linux-aarch64-opencl
            runner: ubuntu-24.04-arm
            reads: result-build-linux-aarch64-cpu
          - job: build-musllinux-x86_64-vulkan
            runner: ubuntu-24.04
            reads: result-build-musllinux-x86_64-cpu
          - job: build-musllinux-aarch64-vulkan
            runner: ubuntu-24.04-arm
            reads: result-build-musllinux-aarch64-cpu
          - job: build-windows-x86_64-cuda
            runner: windows-2022
            reads: result-build-windows-x86_64-cpu
          - job: build-windows-x86_64-vulkan
            runner: windows-2022
            reads: result-build-windows-x86_64-cpu
          - job: build-windows-x86_64-opencl
            runner: windows-2022
            reads: result-build-windows-x86_64-cpu
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions:
      contents: read
    env:
      WHEELSET_JOB: ${{ matrix.job }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - name: Install wheelset
        run: python -m pip install -- "$REQUIREMENT"
        shell: bash
        working-directory: .
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: ${{ matrix.reads }}
          merge-multiple: true
          path: ".nox/wheelset/steps"
      # What gets published is never built from a cache.
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ".nox/wheelset/ccache"
          key: ccache-${{ matrix.job }}-at-${{ github.sha }}
          restore-keys: ccache-${{ matrix.job }}-at-
          lookup-only: ${{ startsWith(github.ref, 'refs/tags/') }}
      # In the runner's own shell: on Windows, Git's bash would hide MSVC's `link` behind its own.
      - run: nox --session job
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: result-${{ matrix.job }}
          path: ".nox/wheelset/outgoing"
          include-hidden-files: true
          if-no-files-found: ignore
          compression-level: 0
          retention-days: 7
          overwrite: true
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ failure() || cancelled() }}
        with:
          name: logs-${{ matrix.job }}
          path: |
            .nox/wheelset/logs
            .nox/wheelset/failed
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
          overwrite: true

  merge:
    name: ${{ matrix.job }}
    needs: [plan, build, build-backend]
    # It runs after another platform has failed.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - job: merge-linux-x86_64
            runner: ubuntu-24.04
            reads: "result-{build-linux-x86_64-cpu,build-linux-x86_64-cuda,build-linux-x86_64-vulkan,build-linux-x86_64-opencl}"
          - job: merge-linux-aarch64
            runner: ubuntu-24.04
            reads: "result-{build-linux-aarch64-cpu,build-linux-aarch64-cuda,build-linux-aarch64-vulkan,build-linux-aarch64-opencl}"
          - job: merge-musllinux-x86_64
            runner: ubuntu-24.04
            reads: "result-{build-musllinux-x86_64-cpu,build-musllinux-x86_64-vulkan}"
          - job: merge-musllinux-aarch64
            runner: ubuntu-24.04
            reads: "result-{build-musllinux-aarch64-cpu,build-musllinux-aarch64-vulkan}"
          - job: merge-windows-x86_64
            runner: ubuntu-24.04
            reads: "result-{build-windows-x86_64-cpu,build-windows-x86_64-cuda,build-windows-x86_64-vulkan,build-windows-x86_64-opencl}"
          - job: merge-windows-aarch64
            runner: ubuntu-24.04
            reads: result-build-windows-aarch64-cpu
          - job: merge-macos-x86_64
            runner: ubuntu-24.04
            reads: result-build-macos-x86_64-cpu
          - job: merge-macos-aarch64
            runner: ubuntu-24.04
            reads: result-build-macos-aarch64-cpu
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      WHEELSET_JOB: ${{ matrix.job }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - name: Install wheelset
        run: python -m pip install -- "$REQUIREMENT"
        shell: bash
        working-directory: .
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: ${{ matrix.reads }}
          merge-multiple: true
          path: ".nox/wheelset/steps"
      - run: nox --session job
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: result-${{ matrix.job }}
          path: ".nox/wheelset/outgoing"
          include-hidden-files: true
          if-no-files-found: ignore
          compression-level: 0
          retention-days: 7
          overwrite: true
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ failure() || cancelled() }}
        with:
          name: logs-${{ matrix.job }}
          path: |
            .nox/wheelset/logs
            .nox/wheelset/failed
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
          overwrite: true

  verify:
    name: ${{ matrix.job }}
    needs: [plan, merge]
    # It runs after another platform has failed.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - job: verify-linux-x86_64
            runner: ubuntu-24.04
            reads: result-merge-linux-x86_64
          - job: verify-linux-aarch64
            runner: ubuntu-24.04-arm
            reads: result-merge-linux-aarch64
          - job: verify-windows-x86_64
            runner: windows-2022
            reads: result-merge-windows-x86_64
          - job: verify-windows-aarch64
            runner: windows-11-arm
            reads: result-merge-windows-aarch64
          - job: verify-macos-x86_64
            runner: macos-15-intel
            reads: result-merge-macos-x86_64
          - job: verify-macos-aarch64
            runner: macos-15
            reads: result-merge-macos-aarch64
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      WHEELSET_JOB: ${{ matrix.job }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - name: Install wheelset
        run: python -m pip install -- "$REQUIREMENT"
        shell: bash
        working-directory: .
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: ${{ matrix.reads }}
          merge-multiple: true
          path: ".nox/wheelset/steps"
      - run: nox --session job
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: result-${{ matrix.job }}
          path: ".nox/wheelset/outgoing"
          include-hidden-files: true
          if-no-files-found: ignore
          compression-level: 0
          retention-days: 7
          overwrite: true
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ failure() || cancelled() }}
        with:
          name: logs-${{ matrix.job }}
          path: |
            .nox/wheelset/logs
            .nox/wheelset/failed
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
          overwrite: true

  verify-in-container:
    name: ${{ matrix.job }}
    needs: [plan, merge]
    # It runs after another platform has failed.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - job: verify-musllinux-x86_64
            runner: ubuntu-24.04
            reads: result-merge-musllinux-x86_64
            image: "quay.io/pypa/musllinux_1_2_x86_64@sha256:dda7de39913af3c23f545dac5f73eca70a05ca8b030f518c587f8abd740ee3d0"
            prepare: "apk add --no-cache qemu-x86_64 vulkan-loader mesa-vulkan-swrast"
          - job: verify-musllinux-aarch64
            runner: ubuntu-24.04-arm
            reads: result-merge-musllinux-aarch64
            image: "quay.io/pypa/musllinux_1_2_aarch64@sha256:9f39d449253e828321c748953154385febda6a1b71e4d03fec13a58294371a39"
            prepare: "apk add --no-cache qemu-aarch64 vulkan-loader mesa-vulkan-swrast"
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      WHEELSET_JOB: ${{ matrix.job }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: ${{ matrix.reads }}
          merge-multiple: true
          path: ".nox/wheelset/steps"
      # Not `container:`, because actions do not run in musl containers on Arm.
      - name: Run in the container
        env:
          IMAGE: ${{ matrix.image }}
          PREPARE: ${{ matrix.prepare }}
        run: |
          docker run --rm --interactive --volume "$GITHUB_WORKSPACE:$GITHUB_WORKSPACE" \
            --workdir "$PWD" --env GITHUB_ACTIONS --env GITHUB_WORKSPACE --env PREPARE \
            --env REQUIREMENT --env WHEELSET_JOB --env WHEELSET_SMALL -- "$IMAGE" sh -e <<'END'
          {
            sh -ec "$PREPARE"
            git config --global safe.directory '*'
            python3.13 -m venv /tmp/nox
            (cd "$GITHUB_WORKSPACE" && /tmp/nox/bin/pip install -- "$REQUIREMENT")
            /tmp/nox/bin/nox --session job
          } </dev/null
          END
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: result-${{ matrix.job }}
          path: ".nox/wheelset/outgoing"
          include-hidden-files: true
          if-no-files-found: ignore
          compression-level: 0
          retention-days: 7
          overwrite: true
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ failure() || cancelled() }}
        with:
          name: logs-${{ matrix.job }}
          path: |
            .nox/wheelset/logs
            .nox/wheelset/failed
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
          overwrite: true

  gate:
    name: Gate
    needs: [plan, merge, build, verify, verify-in-container]
    # It must fail when an earlier job has: GitHub counts a skipped check as passed.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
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
      - name: Install wheelset
        run: python -m pip install -- "$REQUIREMENT"
        shell: bash
        working-directory: .
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: "result-{merge-linux-x86_64,merge-linux-aarch64,merge-musllinux-x86_64,merge-musllinux-aarch64,merge-windows-x86_64,merge-windows-aarch64,merge-macos-x86_64,merge-macos-aarch64,sdist,verify-linux-x86_64,verify-linux-aarch64,verify-musllinux-x86_64,verify-musllinux-aarch64,verify-windows-x86_64,verify-windows-aarch64,verify-macos-x86_64,verify-macos-aarch64}"
          merge-multiple: true
          path: ".nox/wheelset/steps"
      - run: nox --session job -- gate
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ !cancelled() }}
        with:
          name: dist
          path: dist
          if-no-files-found: ignore
          compression-level: 0
          retention-days: 14
          overwrite: true
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: ${{ failure() || cancelled() }}
        with:
          name: logs-gate
          path: |
            .nox/wheelset/logs
            .nox/wheelset/failed
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
          overwrite: true

  # This job can upload, so it runs no code of the project's, and installs only what is locked here.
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
    defaults:
      run:
        working-directory: .
    env:
      WHEELSET_INDEX: pypi
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - name: Install wheelset
        env:
          LOCKED: |
            certifi==2026.10.19.post1 --hash=sha256:1324c476b4811eff41a8bc2122cd0bbd4d9c7234c725446d99ab1612b3a7fdd2
            docutils==0.23.2 --hash=sha256:6a1fd7a2f948c0f79c004e7667a1e33a7bd201c3eacdcdede797bf5d5ac23d57
            msgspec==0.23.0 --hash=sha256:2e514e5b2a23e376f545f4962834b7312d9400705627c53330116b46daddfbe3 --hash=sha256:c08f294663135183bd633efd843645687285a445054a876c37506d4e9de7d80b --hash=sha256:35bfe3b61fbb966610c4071c02a27ea8c81ace0effce2aa67acc3ea03b93559b --hash=sha256:9d6df6890bc48a2359172ba38dcdd2a8f4a53013bc68a0a6495f8b3c3d4e4024
            packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2
            trove-classifiers==2026.9.21.13 --hash=sha256:8b1ff4f9c191b1040b71c37f1e445ab99732911e3cd91de52838453a854d7a17
            uv==0.14.0 --hash=sha256:db600d1278ae358b79cad74f956e1e147a9d234303dbf67c2749bb9f0446bb66
            hatchling==1.33.0 --hash=sha256:415290b84f464d2884303fca8974d38e7b85579069fab02a15db0828fbb1446d
            pathspec==1.1.1 --hash=sha256:a00ce642f577bf7f473932318056212bc4f8bfdf53128c78bbd5af0b9b20b189
            pluggy==1.7.0 --hash=sha256:7dd7b0d8832ba3cb632c306926ded123429211b83641b35dc5c41ad2d34f9bec
            tomlkit==0.15.3 --hash=sha256:a83ce6de3b648e68dd9b50aabadad749ba823eb58b1d026f3c0a283c4767a9c1
        run: |
          printenv LOCKED >"$RUNNER_TEMP/locked.txt"
          python -I -m pip install --no-deps --only-binary :all: --require-hashes -r "$RUNNER_TEMP/locked.txt"
          python -I -m pip install --no-deps --no-build-isolation -- "$REQUIREMENT"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: dist
          path: ${{ runner.temp }}/dist
      - run: python -I -m wheelset publish "$RUNNER_TEMP/dist" --commit "$GITHUB_SHA" --tag "$GITHUB_REF_NAME"
      - uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        if: ${{ !github.event.repository.private }}
        with:
          subject-checksums: ${{ runner.temp }}/dist/SHA256SUMS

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
          path: ${{ runner.temp }}/dist
      # A release that was made in GitHub's pages exists before its tag's run.
      - name: Attach the files
        working-directory: ${{ runner.temp }}/dist
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          shopt -s nullglob
          gh release view -- "$GITHUB_REF_NAME" >/dev/null ||
            gh release create --verify-tag --generate-notes -- "$GITHUB_REF_NAME"
          gh release upload --clobber -- "$GITHUB_REF_NAME" ./*.whl ./*.tar.gz SHA256SUMS release.json report.html
