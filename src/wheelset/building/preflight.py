"""Finding out, before any build, whether this machine can do the plan's builds."""

from wheelset.building import toolchain
from wheelset.errors import UsageError
from wheelset.workspace import Workspace

_NATIVE_SUFFIXES = (
    *(".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".m", ".mm", ".s"),
    *(".pyx", ".f", ".f90", ".rs", ".zig"),
)
# These can fetch or generate the native source.
_NATIVE_HINTS = ("cmake", "meson", "cython", "mypyc", "cffi", "pythran", "scikit-build")


def check(workspace: Workspace) -> None:
    """Raise with every reason why a build could not start."""
    require_native_code(workspace)
    if any(platform.builder == "cibuildwheel" for platform in workspace.plan.platforms.values()):
        from wheelset.building import cibuildwheel

        cibuildwheel.preflight(workspace)
        return
    problems: dict[str, None] = {}
    for platform in workspace.plan.platforms.values():
        for variant in platform.variants.values():
            if variant.backend and platform.backends[variant.backend].optional:
                continue
            try:
                toolchain.find(workspace, platform, variant)
            except UsageError as error:
                problems[str(error)] = None
    if problems:
        raise UsageError("\n".join(problems))


def require_native_code(workspace: Workspace) -> None:
    project, paths = workspace.project, workspace.source.paths
    if any(path.lower().endswith(_NATIVE_SUFFIXES) for path in paths):
        return
    requires = " ".join(project.pyproject.get("build-system", {}).get("requires", [])).lower()
    described = any(path.endswith(("CMakeLists.txt", "meson.build", ".py")) for path in paths)
    if not (described and any(hint in requires for hint in _NATIVE_HINTS)):
        raise UsageError(
            f"{project.root} has no native code (C, C++, Cython, Fortran or Rust), so one ordinary "
            "wheel serves every CPU. If the code is in a submodule, check that out; if it is "
            "above this folder, set `source-root`."
        )
