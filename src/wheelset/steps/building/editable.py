"""A development install: the project's own editable wheel, built for one level, with the loader."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import build
from msgspec.structs import replace

from wheelset.formats import manifest, metadata, wheels
from wheelset.formats.names import Distribution
from wheelset.planning import plan, project
from wheelset.planning.plan import PlatformPlan
from wheelset.shipped.loader import cpu
from wheelset.steps.building import attempts, backend, host_builder, options, rust, toolchain
from wheelset.system import files, host, process, resources
from wheelset.system.environments import Environment, clean_variables
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.state import Workspace
from wheelset.workspace.work import Work


def prepare(root: Path, requested: str | None) -> tuple[Workspace, str]:
    """The project, planned for this machine and the level to build."""
    loaded = project.load(root)
    config, catalogue, arch = loaded.config, loaded.catalogue, cpu.architecture()
    present = host.cpu_features(catalogue.features)
    level = catalogue.level_name(requested) if requested else None
    if level and not catalogue.includes(level, loaded.baseline(arch)):
        raise UsageError(f"{level} does not include the baseline, {loaded.baseline(arch)}")
    loaded = replace(loaded, config=replace(config, gpu=(), cpu=(level,) if level else config.cpu))
    made = plan.make(loaded, host.platform(), [host.platform()], "host")
    platform = made.platforms[host.platform()]
    if level in platform.left_out:
        raise UsageError(f"cannot build {level}: {platform.left_out[level]}")
    runnable = [n for n in platform.variants if present.issuperset(catalogue.level_features(n))]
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


def install(workspace: Workspace, level: str, python: Path, package: str | None) -> str:
    """Build in the project's own directory, and install. Returns the distribution's name."""
    (platform,) = workspace.plan.platforms.values()
    recipe = Recipe.of(workspace, platform, platform.variants[level])
    # Backends that rebuild on import go on using this directory's wrappers and requirements.
    work = workspace.work.own / "develop" / f"{level}-{files.digest(python)[:8]}"
    with workspace.work.locked("develop"):
        wheel = _build(recipe, python, Work(workspace.work.shared, work))
        contents: dict[str, wheels.Content] = {
            **wheels.unpack(wheel, files.empty_directory(work / "unpacked"))
        }
        info = next(name for name in contents if name.endswith(".dist-info/METADATA"))
        own = metadata.distribution((work / "unpacked" / info).read_bytes())
        if package:
            contents |= _loader(workspace, platform, level, own, package)
        wheels.pack(wheel, contents)
        pip = [sys.executable, "-m", "pip", "--python", str(python), "--disable-pip-version-check"]
        for arguments in (["--force-reinstall", "--no-deps"], []):
            process.run([*pip, "install", *arguments, wheel], env=clean_variables())
        _mark_editable(python, info.partition("/")[0], workspace.project.root)
    return own.name


def _build(recipe: Recipe, python: Path, directories: Work) -> Path:
    loaded, variant, work = recipe.project, recipe.variant, directories.own
    requirements = Environment(directories.requirements)
    search_path = os.pathsep.join([str(requirements.scripts), host.search_path()])
    tools = toolchain.find(recipe)
    if not requirements.python.exists():
        requirements.create(str(python))
    environment = host_builder.build_environment(recipe, tools, search_path, directories, None)
    environment |= rust.in_place(loaded, work / "cargo")
    settings = options.settings(loaded, variant.options, str(work / "objects"))

    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        variables = {**environment, **(extra_environ or {})}
        result = process.run(cmd, cwd=loaded.root, env=variables, check=False)
        if result.returncode:
            raise BuildError(f"the build failed:\n{backend.excerpt(result.output)}")

    def once() -> Path:
        files.remove(work / "objects")
        return Path(builder.build("editable", files.empty_directory(work / "wheel"), settings))

    try:
        builder = build.ProjectBuilder(loaded.root, str(requirements.python), run)
        requirements.pip("install", "--", *sorted(builder.build_system_requires) or ["pip"])
        if more := builder.get_requires_for_build("editable", settings):
            requirements.pip("install", "--", *sorted(more))
        return attempts.settled(files.empty_directory(attempts.directory(work)), once)
    except build.BuildBackendException as error:
        raise BuildError(str(error.exception)) from None
    except build.BuildException as error:
        raise UsageError(f"{loaded.root}: {error}") from None


def _loader(
    workspace: Workspace, platform: PlatformPlan, level: str, own: Distribution, package: str
) -> dict[str, wheels.Content]:
    catalogue = workspace.project.catalogue
    levels, aliases = manifest.levels(catalogue, level)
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
        variants=[manifest.Variant(level, level, manifest.Layer())],
    )
    loader = files.listing(resources.LOADER).items()
    start = f"import {own.directory}.develop as d; d.start({package!a}, {own.directory!a})\n"
    return {
        **{f"{own.directory}/{name}": path for name, path in loader if not name.endswith(".pyc")},
        f"{own.directory}/manifest.py": described.source(),
        f"{own.directory}/develop.py": resources.SHIPPED / "develop.py",
        # Its name sorts last, so that its finder goes ahead of the backend's.
        f"zz{own.directory}.pth": start.encode(),
    }


def _mark_editable(python: Path, dist_info: str, root: Path) -> None:
    """pip has recorded the wheel as the origin, and `pip list` and `pip freeze` would show that."""
    question = (
        "import sysconfig; print(*map(sysconfig.get_path, ['purelib', 'platlib']), sep='\\n')"
    )
    sites = process.run([python, "-c", question], env=clean_variables(), stderr=False).output
    origin = {"url": root.as_uri(), "dir_info": {"editable": True}}
    for path in (Path(site, dist_info, "direct_url.json") for site in sites.splitlines()):
        if path.exists():
            files.write(path, json.dumps(origin).encode())
