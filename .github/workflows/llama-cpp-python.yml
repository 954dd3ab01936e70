# Written by tests/adoption/rehearsal.py.
name: llama-cpp-python

on:
  workflow_dispatch:

permissions: {}

concurrency:
  group: llama-cpp-python.yml-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  REQUIREMENT: "./.nox/tool"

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
          path: .nox/tool
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python .nox/tool/tests/adoption/rehearsal.py unpack
      - name: Install wheelset
        run: python -m pip install -- "$REQUIREMENT"
        shell: bash
        working-directory: .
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
          path: .nox/tool
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python .nox/tool/tests/adoption/rehearsal.py unpack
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
          - job: build-linux-x86_64-cuda-sm75
            runner: ubuntu-24.04
            reads: result-build-linux-x86_64-cpu
          - job: build-linux-x86_64-cuda-sm90
            runner: ubuntu-24.04
            reads: result-build-linux-x86_64-cpu
          - job: build-linux-x86_64-cuda-sm120a
            runner: ubuntu-24.04
            reads: result-build-linux-x86_64-cpu
          - job: build-linux-x86_64-vulkan
            runner: ubuntu-24.04
            reads: result-build-linux-x86_64-cpu
          - job: build-linux-aarch64-cuda-sm75
            runner: ubuntu-24.04-arm
            reads: result-build-linux-aarch64-cpu
          - job: build-linux-aarch64-cuda-sm90
            runner: ubuntu-24.04-arm
            reads: result-build-linux-aarch64-cpu
          - job: build-linux-aarch64-cuda-sm120a
            runner: ubuntu-24.04-arm
            reads: result-build-linux-aarch64-cpu
          - job: build-linux-aarch64-vulkan
            runner: ubuntu-24.04-arm
            reads: result-build-linux-aarch64-cpu
          - job: build-musllinux-x86_64-vulkan
            runner: ubuntu-24.04
            reads: result-build-musllinux-x86_64-cpu
          - job: build-musllinux-aarch64-vulkan
            runner: ubuntu-24.04-arm
            reads: result-build-musllinux-aarch64-cpu
          - job: build-windows-x86_64-cuda-sm75
            runner: windows-2022
            reads: result-build-windows-x86_64-cpu
          - job: build-windows-x86_64-cuda-sm90
            runner: windows-2022
            reads: result-build-windows-x86_64-cpu
          - job: build-windows-x86_64-cuda-sm120a
            runner: windows-2022
            reads: result-build-windows-x86_64-cpu
          - job: build-windows-x86_64-vulkan
            runner: windows-2022
            reads: result-build-windows-x86_64-cpu
          - job: build-macos-x86_64-metal
            runner: macos-15-intel
            reads: result-build-macos-x86_64-cpu
          - job: build-macos-aarch64-metal
            runner: macos-15
            reads: result-build-macos-aarch64-cpu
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
          path: .nox/tool
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python .nox/tool/tests/adoption/rehearsal.py unpack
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
            reads: "result-{build-linux-x86_64-cpu,build-linux-x86_64-cuda-sm75,build-linux-x86_64-cuda-sm90,build-linux-x86_64-cuda-sm120a,build-linux-x86_64-vulkan}"
          - job: merge-linux-aarch64
            runner: ubuntu-24.04
            reads: "result-{build-linux-aarch64-cpu,build-linux-aarch64-cuda-sm75,build-linux-aarch64-cuda-sm90,build-linux-aarch64-cuda-sm120a,build-linux-aarch64-vulkan}"
          - job: merge-musllinux-x86_64
            runner: ubuntu-24.04
            reads: "result-{build-musllinux-x86_64-cpu,build-musllinux-x86_64-vulkan}"
          - job: merge-musllinux-aarch64
            runner: ubuntu-24.04
            reads: "result-{build-musllinux-aarch64-cpu,build-musllinux-aarch64-vulkan}"
          - job: merge-windows-x86_64
            runner: ubuntu-24.04
            reads: "result-{build-windows-x86_64-cpu,build-windows-x86_64-cuda-sm75,build-windows-x86_64-cuda-sm90,build-windows-x86_64-cuda-sm120a,build-windows-x86_64-vulkan}"
          - job: merge-windows-aarch64
            runner: ubuntu-24.04
            reads: result-build-windows-aarch64-cpu
          - job: merge-macos-x86_64
            runner: ubuntu-24.04
            reads: "result-{build-macos-x86_64-cpu,build-macos-x86_64-metal}"
          - job: merge-macos-aarch64
            runner: ubuntu-24.04
            reads: "result-{build-macos-aarch64-cpu,build-macos-aarch64-metal}"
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
          path: .nox/tool
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python .nox/tool/tests/adoption/rehearsal.py unpack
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
          path: .nox/tool
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python .nox/tool/tests/adoption/rehearsal.py unpack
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
          path: .nox/tool
      - run: python .nox/tool/tests/adoption/rehearsal.py unpack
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
          path: .nox/tool
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.13"
      - run: python .nox/tool/tests/adoption/rehearsal.py unpack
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
