"""What a project's source says of its GPU code, as a first config for the maintainer to read."""

import json
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelset.planning.project import Project
from wheelset.steps.building import dependency
from wheelset.workspace.source import Source

CHECK = '''\
"""What wheelset runs on every variant and target, and once on each user's GPU."""

# import yourpackage
# from yourpackage import _wheelset


def check():
    """Compute on the chosen device, on inputs of awkward sizes, and return {name: [numbers]}.

    A backend passes only if this launches a kernel. With `gpu-only` there is no CPU result to
    compare with, so also assert that the result equals that of a plain reference.
    """
    # device = "%s" if _wheelset.gpu() else "cpu"
    # return {"total": [yourpackage.total(size, device=device) for size in (1, 5, 97)]}
    return {}
'''
_HEADERS = {"opencl": ("CL/", "OpenCL/"), "vulkan": ("vulkan/",)}


def backends(project: Project, source: Source) -> list[str]:
    found = ["cuda"] if any(path.endswith(".cu") for path in source.paths) else []
    required = project.pyproject.get("project", {}).get("dependencies", [])
    included = source.external_headers | {"CL/" for _ in dependency.named("pyopencl", required)}
    return found + [
        api for api, own in _HEADERS.items() if any(h.startswith(own) for h in included)
    ]


def settings(names: list[str]) -> Iterator[str]:
    """Lines for `[tool.wheelset]`."""
    yield f"gpu = {json.dumps(names)}\n"
    yield "# Say how the build turns each backend on, with `defines` or `environment`:\n"
    yield from (f"# backends.{name}.defines.USE_{name.upper()} = true\n" for name in names)
    yield "# Or, if the package cannot work without a GPU:\n# gpu-only = true\n"


def torch_settings(project: Project) -> str:
    """The preset, with the two newest versions that the index has and the project allows."""
    allowed = SpecifierSet()
    for requirement in dependency.named("torch", project.build_requires):
        allowed &= requirement.specifier
    releases = map(Version, allowed.filter(dependency.versions("torch")))
    newest = list(dict.fromkeys(f"{each.major}.{each.minor}" for each in releases))[:2]
    return f'preset = "torch"\nbuild-against.versions = {json.dumps(newest[::-1])}\n'
