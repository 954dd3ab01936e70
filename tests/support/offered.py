"""A released sample with every kind of backend, for the tests of installing and publishing.

`vulkan` comes with the core; `cuda` and, for older cards, `cuda-12` come by the `auto` extra.
Their code runs on the CPU, and `level()` then says "gpu".
"""

from support import projects, user

CONFIG = """\
cpu = ["x86-64", "armv8"]
gpu = ["cuda", "cuda-12", "vulkan"]
targets = ["native"]
allow-untested = ["cuda", "cuda-12", "vulkan"]
backends.cuda.flags = ["-DSAMPLE_GPU"]
backends.cuda-12.flags = ["-DSAMPLE_GPU"]
backends.vulkan.flags = ["-DSAMPLE_GPU"]

[tool.wheelset.catalogue.backends]
vulkan = { systems = ["linux"], install = "always" }

[tool.wheelset.catalogue.backends.cuda]
systems = ["linux"]
install = "auto"
requires = { driver = "13.0", architectures = ["sm_80", "sm_90", "compute_90"] }

[tool.wheelset.catalogue.backends.cuda-12]
systems = ["linux"]
install = "auto"
requires = { driver = "12.0", architectures = ["sm_60", "sm_80"] }
"""
# The audit accepts a CUDA backend without cubins if it has kernels to compile at run time.
KERNEL = projects.if_defined("SAMPLE_GPU", 'echo "// no kernels" > src/NAME_/kernels.cu')


def make(directory, version="1.0", config=CONFIG, **options):
    project = projects.make(directory, config=config, commands=[KERNEL], **options)
    pyproject = project / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('"1.0"', f'"{version}"', 1))
    return project


def dist(tmp_path_factory, version="1.0"):
    """The release's `dist/`, made once for all tests. Copy it before changing it."""
    project = tmp_path_factory.getbasetemp() / f"offered-{version}"
    if not (project / "dist/release.json").exists():
        user.release(make(project, version))
    return project / "dist"
