name: wheelset build
description: Stands in for pypa/cibuildwheel. The same wheels, with CPU variants where they apply.
branding:
  icon: package
  color: blue

inputs:
  package:
    description: The project's directory, or an sdist. Default, this directory.
    default: ""
  package-dir:
    description: Another name for `package`.
    default: .
  output-dir:
    description: Where to put the wheels.
    default: wheelhouse
  config-file:
    description: cibuildwheel's config file, if it is not in a usual place.
    default: ""
  only:
    description: The identifier of the one wheel to build.
    default: ""
  extras:
    description: Ignored. uv is fetched when a build asks for it.
    default: ""
  python-path:
    description: The Python, 3.11 or later, that runs wheelset.
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
      id: python
      if: inputs.python-path == '' && (runner.arch == 'X64' || runner.arch == 'ARM64')
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install wheelset
      shell: bash
      env:
        PYTHON: ${{ inputs.python-path || steps.python.outputs.python-path || 'python3' }}
      run: |
        "$PYTHON" -I -m venv --clear "$RUNNER_TEMP/wheelset"
        "$PYTHON" -I -m pip --python "$RUNNER_TEMP/wheelset" install --quiet -- "$GITHUB_ACTION_PATH"

    - name: Build
      if: runner.os != 'Windows'
      shell: bash
      env:
        PACKAGE: ${{ inputs.package || inputs.package-dir }}
        OUTPUT: ${{ inputs.output-dir }}
        CONFIG: ${{ inputs.config-file }}
        ONLY: ${{ inputs.only }}
      run: >-
        "$RUNNER_TEMP/wheelset/bin/wheelset" build --setup "--output-dir=$OUTPUT"
        "--config-file=$CONFIG" "--only=$ONLY" -- "$PACKAGE"

    # Git's bash would hide MSVC's `link` behind its own.
    - name: Build
      if: runner.os == 'Windows'
      shell: pwsh
      env:
        PACKAGE: ${{ inputs.package || inputs.package-dir }}
        OUTPUT: ${{ inputs.output-dir }}
        CONFIG: ${{ inputs.config-file }}
        ONLY: ${{ inputs.only }}
      run: >-
        & "$env:RUNNER_TEMP/wheelset/Scripts/wheelset.exe" build --setup "--output-dir=$env:OUTPUT"
        "--config-file=$env:CONFIG" "--only=$env:ONLY" $env:PACKAGE
