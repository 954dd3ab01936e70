"""A development install: the project's own editable wheel, built for one level, with the loader."""

import json
import os
import posixpath
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import build

from wheelset.formats import binaries, manifest, metadata, wheels
from wheelset.formats.names import Distribution
from wheelset.planning import plan, project
from wheelset.shipped.loader import cpu
from wheelset.steps.building import backend, host_builder, options, rust, toolchain
from wheelset.system import files, host, process, resources
from wheelset.system.environments import Environment, clean_variables
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.state import Workspace
from wheelset.workspace.work import Work

_VERSION = """\
import importlib.metadata, sys
for each in importlib.metadata.distributions(name=sys.argv[1]): print(each.version)
"""
_SITES = "import sysconfig; print(*map(sysconfig.get_path, ['purelib', 'platlib']), sep='\\n')"
_PROVIDED = """
import importlib.metadata, importlib.util, pathlib, sys
root, distribution, *names = sys.argv[1:]
installed = {str(path.locate()) for path in importlib.metadata.files(distribution)}
for name in names:
    try:
        origin = importlib.util.find_spec(name).origin
        is_in_tree = pathlib.Path(origin).is_relative_to(root) and not origin.startswith(sys.prefix)
    except Exception:
        continue
    if is_in_tree or origin in installed:
        print(name)
"""


def prepare(root: Path, requested: str | None) -> tuple[Workspace, str]:
    """The project, planned for this machine and the level to build."""
    loaded = project.load(root, {"gpu": (), **({"cpu": (requested,)} if requested else {})})
    catalogue, level = loaded.catalogue, loaded.config.cpu[0] if requested else None
    baseline, present = loaded.baseline(cpu.architecture()), host.cpu_features(catalogue.features)
    if level and not catalogue.includes(level, baseline):
        raise UsageError(f"{level} does not include the baseline, {baseline}")
    made = plan.make(loaded, host.platform(), [host.platform()], "host")
    platform = made.platforms[host.platform()]
    if level in platform.left_out:
        raise UsageError(f"cannot build {level}: {platform.left_out[level]}")
    levels = dict.fromkeys(variant.level for variant in platform.variants.values())
    runnable = [n for n in levels if present.issuperset(catalogue.level_features(n))]
    level = level or (runnable or list(platform.variants)[:1])[-1]
    if lacking := [name for name in catalogue.level_features(level) if name not in present]:
        raise UsageError(f"this CPU cannot run {level}: it lacks {', '.join(lacking)}")
    return Workspace(loaded, made, loaded.root), level


def interpreter(given: Path | None) -> Path:
    active = os.environ.get("VIRTUAL_ENV")
    path = given or (Environment(Path(active)).python if active else Path(sys.executable))
    path = Environment(path).python if path.is_dir() else path
    found = path if path.is_file() else host.which(str(path))
    if not found:
        raise UsageError(f"there is no Python at {path}")
    return Path(found).absolute()  # not resolved: a virtual environment's is a symbolic link


def install(workspace: Workspace, level: str, python: Path) -> str:
    """Build in the project's own directory, and install. Returns the distribution's name."""
    (platform,) = workspace.plan.platforms.values()
    recipe, root = Recipe.of(workspace, platform, platform.variants[level]), workspace.project.root
    # Backends that rebuild on import go on using this directory's wrappers and requirements.
    work = workspace.work.own / "develop" / f"{level}-{files.digest(python)[:8]}"
    stamp = work.with_name("in-tree")

    def pip_install(*arguments: str | Path) -> None:
        pip = [sys.executable, "-m", "pip", "--python", str(python), "--disable-pip-version-check"]
        process.run([*pip, "install", *arguments], env=clean_variables())

    with workspace.work.locked("develop"):
        with _tracking_binaries(root, level, stamp) as in_tree:
            wheel = _build(recipe, python, Work(workspace.work.shared, work))
        unpacked = wheels.unpack(wheel, files.empty_directory(work / "unpacked"))
        info = next(name for name in unpacked if name.endswith(".dist-info/METADATA"))
        own = metadata.distribution(unpacked[info].read_bytes())
        pip_install("--force-reinstall", "--no-deps", wheel)
        paths = [*unpacked, *in_tree, *workspace.source.paths]
        if package := workspace.project.config.package or _package(python, root, own, paths):
            loader = _loader(workspace, level, own, package, stamp if in_tree else None)
            wheels.pack(wheel, {**unpacked, **loader})
            pip_install("--force-reinstall", "--no-deps", wheel)
        pip_install(wheel, *_pins(recipe, python))
        _mark_editable(python, info.partition("/")[0], root)
    return own.name


@contextmanager
def _tracking_binaries(root: Path, level: str, stamp: Path) -> Iterator[list[str]]:
    """Note in `stamp` the level of the objects and libraries that a build writes into the tree.

    Every environment shares those files. The list that is yielded is filled after the build.
    """
    last_level, *written = stamp.read_text("utf-8").splitlines() if stamp.exists() else [level]
    written = [name for name in written if (root / name).is_file()]
    if last_level != level:
        for name in written:
            os.utime(root / name, (0, 0))  # or make would take it for up to date
    before = _modification_times(root)
    try:
        yield written
    finally:
        for name, time in _modification_times(root).items():
            if time != before.get(name) and name not in written:
                with (root / name).open("rb") as file:
                    if binaries.format_of(file.read(binaries.HEAD_BYTES)):
                        written.append(name)
        files.write(stamp, "\n".join([level, *written]).encode())


def _modification_times(root: Path) -> dict[str, int]:
    found = {}
    for parent, directories, names in os.walk(root):
        directories[:] = [name for name in directories if not name.startswith(".")]
        for path in filter(Path.is_file, (Path(parent, name) for name in names)):
            found[path.relative_to(root).as_posix()] = path.stat().st_mtime_ns
    return found


def _package(python: Path, root: Path, own: Distribution, paths: Sequence[str]) -> str | None:
    """The package that gets `_wheelset`. Only the environment knows what the install provides."""
    packages = {posixpath.dirname(path) for path in paths if path.endswith("/__init__.py")}
    modules = {path.partition(".")[0] for path in paths if path.endswith((".so", ".pyd"))}
    outermost = [
        path.split("/") for path in packages | modules if posixpath.dirname(path) not in packages
    ]
    candidates = {".".join(parts[start:]) for parts in outermost for start in range(len(parts))}
    found = _ask(python, _PROVIDED, str(root), own.name, own.identifier, *sorted(candidates))
    public = [name for name in dict.fromkeys(found) if not name.startswith("_")] or found
    if own.identifier in found or len(public) < 2:
        return next(iter(public), None)
    raise UsageError(f"set `package` in [tool.wheelset] to one of {', '.join(public)}")


def _ask(python: Path, program: str, *arguments: str) -> list[str]:
    """The lines that a program prints in the environment that is installed into."""
    command: process.Command = [python, "-I", "-c", program, *arguments]
    return process.run(command, env=clean_variables(), stderr=False).output.splitlines()


def _build(recipe: Recipe, python: Path, directories: Work) -> Path:
    loaded, variant, work = recipe.project, recipe.variant, directories.own
    requirements = Environment(directories.requirements)
    search_path = os.pathsep.join([str(requirements.scripts), host.search_path()])
    tools = toolchain.find(recipe)
    if not requirements.python.exists():
        requirements.create(str(python))
    environment = host_builder.build_environment(recipe, tools, search_path, directories, True)
    environment |= rust.in_place(loaded, work / "cargo")
    settings = options.settings(loaded, variant.options, str(work / "objects"))

    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        variables = {**environment, **(extra_environ or {})}
        result = process.run(cmd, cwd=loaded.root, env=variables, check=False)
        if result.returncode:
            raise BuildError(f"the build failed:\n{backend.excerpt(result.output)}")

    try:
        builder = build.ProjectBuilder(loaded.root, str(requirements.python), run)
        wanted = [*sorted(builder.build_system_requires), *_pins(recipe, python)]
        requirements.pip("install", "--", *wanted or ["pip"])
        if more := builder.get_requires_for_build("editable", settings):
            requirements.pip("install", "--", *sorted(more))
        files.remove(work / "objects")
        return Path(builder.build("editable", files.empty_directory(work / "wheel"), settings))
    except build.BuildBackendException as error:
        raise BuildError(str(error.exception)) from None
    except build.BuildException as error:
        raise UsageError(f"{loaded.root}: {error}") from None


def _pins(recipe: Recipe, python: Path) -> Sequence[str]:
    """The version of `build-against` that the environment has, or else the newest."""
    if recipe.dependency and (found := _ask(python, _VERSION, recipe.dependency.name)):
        return [f"{recipe.dependency.name}=={found[0].partition('+')[0]}"]
    return recipe.pins.requirements


def _loader(
    workspace: Workspace, level: str, own: Distribution, package: str, stamp: Path | None
) -> dict[str, wheels.Content]:
    catalogue, (platform,) = workspace.project.catalogue, workspace.plan.platforms.values()
    levels, aliases = manifest.levels(catalogue, level)
    below = [
        spelling
        for name in catalogue.levels_of(platform.arch)
        if name not in levels
        for spelling in (name, *catalogue.levels[name].aliases)
    ]
    is_baseline = level == workspace.project.baseline(platform.arch)
    settings = package, own.directory, level, [] if is_baseline else [*below, "off"]
    described = manifest.Manifest(
        name=own.name,
        version=own.version,
        build="editable",
        package=package,
        directory=own.directory,
        arch=platform.arch,
        features=catalogue.features[platform.arch],
        levels=levels,
        aliases=aliases,
        common=manifest.Layer(),
        parts=["amx"],
        variants=[manifest.Variant(level, level, manifest.Layer())],
    )
    loader = files.listing(resources.LOADER).items()
    start = f"import {own.directory}.develop as d; d.start(*{settings!a}, {str(stamp or '')!a})\n"
    return {
        **{f"{own.directory}/{name}": path for name, path in loader if not name.endswith(".pyc")},
        f"{own.directory}/manifest.py": described.source(),
        f"{own.directory}/develop.py": resources.SHIPPED / "develop.py",
        # Its name sorts last, so that its finder goes ahead of the backend's.
        f"zz{own.directory}.pth": start.encode(),
    }


def _mark_editable(python: Path, dist_info: str, root: Path) -> None:
    """pip has recorded the wheel as the origin, and `pip list` and `pip freeze` would show that."""
    origin = {"url": root.as_uri(), "dir_info": {"editable": True}}
    for path in (Path(site, dist_info, "direct_url.json") for site in _ask(python, _SITES)):
        if path.exists():
            files.write(path, json.dumps(origin).encode())
