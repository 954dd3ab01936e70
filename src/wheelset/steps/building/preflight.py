"""Finding out, before any build, whether this machine can do the plan's builds."""

import ast
import os
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelset.planning.build_backends import names_in
from wheelset.steps.building import dependency, toolchain, wrappers
from wheelset.system import environments
from wheelset.system.errors import UsageError
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.state import Workspace

_NATIVE_SUFFIXES = (
    *(".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".m", ".mm", ".s"),
    *(".pyx", ".f", ".f90", ".rs", ".zig"),
)
# These can fetch or generate the native source.
_NATIVE_HINTS = ("cmake", "meson", "cython", "mypy", "cffi", "pythran", "scikit-build")


def check(workspace: Workspace) -> None:
    """Raise with every reason why a build could not start."""
    work = workspace.work.own
    if os.pathsep in str(work.relative_to(work.anchor)):
        raise UsageError(
            f"PATH cannot hold a directory with {os.pathsep!r} in its name; rename {workspace.home}"
        )
    existing = next(path for path in (work, *work.parents) if path.exists())
    if not os.access(existing, os.W_OK):
        raise UsageError(
            f"{existing} is read-only, but the builds and dist/ go there; release from a copy"
        )
    require_native_code(workspace)
    _require_portable_check(workspace)
    recipes = [
        Recipe.of(workspace, platform, variant)
        for platform in workspace.plan.platforms.values()
        for variant in platform.variants.values()
        if variant.backend or not platform.gpu_only
    ]
    for recipe in recipes:
        wrappers.baseline_sources(recipe, workspace.source.root)
    dependency.check(workspace.project, recipes, workspace.work)
    if any(platform.builder == "cibuildwheel" for platform in workspace.plan.platforms.values()):
        from wheelset.steps.building import cibuildwheel

        cibuildwheel.preflight(workspace)
        return
    _require_python(workspace)
    problems: dict[str, None] = {}
    for recipe in recipes:
        try:
            if not recipe.is_optional:
                toolchain.find(recipe)
        except UsageError as error:
            problems[str(error)] = None
    if problems:
        raise UsageError("\n".join(problems))


def require_native_code(workspace: Workspace) -> None:
    project, paths = workspace.project, workspace.source.paths
    if any(path.lower().endswith(_NATIVE_SUFFIXES) for path in paths):
        return
    requires = " ".join(project.build_requires).lower()
    described = any(path.endswith(("CMakeLists.txt", "meson.build", ".py")) for path in paths)
    if not (described and any(hint in requires for hint in _NATIVE_HINTS)):
        raise UsageError(
            f"{project.root} has no native code (C, C++, Cython, Fortran or Rust), so one ordinary "
            "wheel serves every CPU. If the code is in a submodule, check that out; if it is "
            "above this directory, set `source-root`."
        )


def _require_python(workspace: Workspace) -> None:
    wanted = str(workspace.project.pyproject.get("project", {}).get("requires-python", ""))
    version = environments.python_version()
    with suppress(InvalidSpecifier):  # the build backend reports that
        if not SpecifierSet(wanted).contains(version, prereleases=True):
            raise UsageError(
                f"the project needs Python {wanted}, and this release is for {version}. "
                "Name one that fits with `--python`, or use `--builder cibuildwheel`."
            )


def _require_portable_check(workspace: Workspace) -> None:
    """With GPU backends the check runs on users' machines, and they would all lose their GPU."""
    project, config = workspace.project, workspace.project.config
    described = project.pyproject.get("project", {})
    knows_dependencies = described and "dependencies" not in described.get("dynamic", [])
    if not (config.check and workspace.plan.backends and knows_dependencies):
        return
    path = project.root / config.check
    try:
        statements = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None
    imported = [name.name for s in statements if isinstance(s, ast.Import) for name in s.names]
    imported += [s.module or "" for s in statements if isinstance(s, ast.ImportFrom)]
    only_here = names_in(config.test_requires) - names_in(described.get("dependencies", []))
    if missing := names_in(name.partition(".")[0] for name in imported) & only_here:
        raise UsageError(
            f"{path} imports {min(missing)}, which users do not have, and it must run on their "
            "GPUs. Let it import only the package and the package's dependencies."
        )
