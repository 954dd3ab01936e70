"""One variant as a cibuildwheel command, whose options are laid over the project's own."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePath, PurePosixPath

import msgspec

from wheelset.formats import wheels
from wheelset.shipped.builder import container, nvcc, prepare, rustc
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.building import options, repair, wrappers
from wheelset.steps.building.cibuildwheel import engines, own, selection, tools
from wheelset.system import files, resources
from wheelset.workspace import msvc, toolkits
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.work import Work

_CCACHE = {"dnf": ["ccache"], "yum": ["ccache"], "apk": ["ccache"]}
_CONSTRAINTS = "constraints.txt"
# Between them they reach the build environment of each frontend: build, pip and uv.
_CONSTRAINED = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")


class Invocation:
    def __init__(
        self, recipe: Recipe, settings: own.OwnSettings, work: Work, only_first: bool
    ) -> None:
        """`settings` are changed."""
        self._recipe, self._own, platform = recipe, settings, recipe.platform
        self._platform, self._variant, self._backend = platform, recipe.variant, recipe.backend
        self._toolkit = toolkits.needed(recipe)
        self._identifiers = platform.identifiers[: 1 if only_first else None]
        self._programs = self._backend.tools if self._backend else ()
        self._in_container = platform.os == "linux"
        self._shared = {
            "hook": work.shared / "hook",
            "ccache": work.shared / "ccache",
            "tools": toolkits.directory(platform),
        }
        self._directory: PurePath = work.shared / "cibuildwheel"
        self._source: PurePath = work.source_copy
        if self._in_container:
            self._directory, self._source = (
                PurePosixPath("/tmp/wheelset"),
                PurePosixPath("/project"),
            )
        elif platform.os == "windows":  # MSVC's tools take paths of 260 characters at most
            temporary = os.environ.get("RUNNER_TEMP") or tempfile.gettempdir()
            self._directory = Path(temporary, f"ws-{files.digest(str(work.shared))[:6]}")
        objects = str(self._directory / "objects")
        self._settings = options.settings(recipe.project, self._variant.options, objects)

    def prepare(self, scratch: Path, tests_baseline: bool) -> tuple[list[str], dict[str, str]]:
        """Write what the run reads. Returns its command, less the paths, and its environment."""
        for path in self._shared.values():
            path.mkdir(parents=True, exist_ok=True)
        shutil.copytree(
            resources.SHIPPED / "builder", self._shared["hook"] / "builder", dirs_exist_ok=True
        )
        shutil.copy(resources.BUILD_INPUTS / options.SWITCHES_SCRIPT, self._shared["hook"])
        pins = "".join(f"{line}\n" for line in self._recipe.pins.requirements)
        files.write(self._shared["hook"] / _CONSTRAINTS, pins.encode())
        system = self._platform.os
        command, variables = selection.command(self._own, self._identifiers)
        if not self._recipe.is_ordinary:
            variables["SOURCE_DATE_EPOCH"] = str(wheels.source_date())
        if system == "windows":
            variables = self._with_msvc(variables)
        is_baseline = self._variant == self._recipe.baseline
        if not (is_baseline and tests_baseline):
            variables["CIBW_TEST_SKIP"] = "*"
        if not is_baseline and not self._backend:
            variables[own.variable("audit-command", system)] = ""  # levels use the same ABI

        script = str(self._seen("hook") / "builder")
        quoted = f'"{script}"' if system == "windows" else shlex.quote(script)
        first = "" if system == "windows" else self._without_wrappers()
        for option in ("before-all", "before-build"):
            self._own.rewrite(option, system, variables, lambda c: first + own.chainable(c, system))
        own.append(variables, "before-build", system, f"python -IB {quoted}", " && ")
        single = [f"{k}={v}" for k, v in self._settings.items() if isinstance(v, str)]
        own.append(variables, "config-settings", system, shlex.join(single))
        # A compiler that the project names by its path would bypass the wrappers on PATH.
        for role in prepare.ROLES if system != "windows" else ():
            if self._own.names_by_path(role):
                assignments = f'WHEELSET_{role}="${role}" {role}={prepare.role_wrapper(role)}'
                own.append(variables, "environment", system, assignments)
        own.add_environment(variables, system, self._environment())

        config = self._own.write(scratch, list(map(self._override, self._identifiers)))
        for option in ("build-frontend", "container-engine"):  # they are in the overrides now
            for suffix in ("", system):
                variables.pop(own.variable(option, suffix), None)
        return [*command, config], variables

    def _without_wrappers(self) -> str:
        """The start of a shell command that uses the real compilers.

        The project's own commands run before our hook. The environment names wrappers that do not
        exist yet, or that need the deleted Python of the build before.
        """
        directory = files.empty_directory(self._shared["hook"] / "plain")
        for name in (prepare.LAUNCHER, prepare.CUDA_LAUNCHER, rustc.WRAPPER):
            prepare.script(directory / name, 'exec "$@"')
        for role in prepare.ROLES:
            prepare.script(directory / prepare.role_wrapper(role), f'exec $WHEELSET_{role} "$@"')
        plain, home = (shlex.quote(str(p)) for p in (self._seen("hook") / "plain", self._directory))
        return f"rm -rf {home}/bin && mkdir -p {home} && cp -R {plain} {home}/bin && "

    def _with_msvc(self, variables: dict[str, str]) -> dict[str, str]:
        """cibuildwheel passes these on, and the project's `environment` can still change them."""
        arch = self._platform.arch
        if self._platform.uses_ninja and not self._own.mentions("CMAKE_GENERATOR"):
            variables = msvc.with_ninja(arch, variables)
        return variables | {"PATH": ";".join([*msvc.runtime_directories(arch), variables["PATH"]])}

    def _seen(self, name: str) -> PurePath:
        """Where the build sees one of the shared directories."""
        return PurePosixPath("/wheelset", name) if self._in_container else self._shared[name]

    def _override(self, identifier: str) -> dict[str, str]:
        frontend = self._frontend(identifier)
        # Unlike `config-settings`, repeated arguments add to the project's list of the same key.
        lists = {key: each for key, each in self._settings.items() if isinstance(each, list)}
        arguments = [f"-C{key}={value}" for key, each in lists.items() for value in each]
        if self._has_fixed_requirements(identifier):
            arguments.append(f"--env-dir={self._directory / 'requirements'}")
        override = {"select": identifier, "build-frontend": _with(frontend, "args", arguments)}
        if self._in_container:
            engine = engines.working(self._own.choice("container-engine", "linux", identifier))
            volumes = [
                f"--volume={path}:{self._seen(name)}:{'z' if name == 'ccache' else 'ro,z'}"
                for name, path in self._shared.items()
            ]
            key = "create-args" if "create-args" in engine else "create_args"
            override["container-engine"] = _with(engine, key, volumes)
        return override

    def _frontend(self, identifier: str) -> str:
        chosen = self._own.choice("build-frontend", self._platform.os, identifier)
        return "build" if chosen in ("", "default") else chosen

    def _has_fixed_requirements(self, identifier: str) -> bool:
        """Headers in a random directory defeat the cache, and leave its name in the binaries.

        Only `build` can be told the directory, and its releases for Python 3.9 cannot.
        """
        frontend = self._frontend(identifier)
        decided = re.search(r"--no-isolation|--env-dir|\s-\w*n\b", frontend)
        return frontend.startswith("build") and not decided and identifier[2:5] != "39-"

    def _environment(self) -> dict[str, list[str]]:
        """Each variable's value, as the texts between which the project's own value goes."""
        platform = self._platform
        added = options.additions(
            self._recipe, inputs=self._seen("hook"), wrappers=self._directory / "bin"
        )
        assigned = {k: v for k, v in added.defaults.items() if not self._own.mentions(k)}
        assigned |= {
            "GIT_CEILING_DIRECTORIES": str(self._source.parent),
            "CCACHE_DIR": str(self._seen("ccache")),
        }
        # Docker writes as root, and the user must be able to delete the cache.
        if self._in_container:
            assigned["CCACHE_UMASK"] = "000"
        first = [self._directory / "bin"]
        if self._in_container and not self._own.mentions("CMAKE_CUDA_COMPILER_LAUNCHER"):
            assigned["CMAKE_CUDA_COMPILER_LAUNCHER"] = str(first[0] / prepare.CUDA_LAUNCHER)
        if self._toolkit and self._fetched:
            program = (
                self._fetched
                / "bin"
                / f"{self._toolkit.entry.program}{'.exe' * (platform.os == 'windows')}"
            )
            assigned |= self._toolkit.environment(str(self._fetched), str(program))
            first.append(program.parent)
        # The project's own commands may rely on its value of these variables.
        if wrappers.nvcc_architectures(self._recipe):
            own_toolkit = self._directory / nvcc.TOOLKIT
            assigned |= {n: str(own_toolkit) for n in nvcc.VARIABLES if not self._own.mentions(n)}
            first.insert(1, own_toolkit / "bin")
        assigned |= added.assigned | {container.REQUEST: self._request()}

        result = {name: [value] for name, value in assigned.items()}
        if self._recipe.dependency:
            added.after.update(
                dict.fromkeys(_CONSTRAINED, Path(self._seen("hook"), _CONSTRAINTS).as_uri())
            )
        for name, words in added.after.items():
            result[name] = _around("", result.get(name), f" {words}")
        found = tools.search_path(self._recipe.catalogue, platform, self._programs)
        joint = ";" if platform.os == "windows" else ":"
        result["PATH"] = _around(
            "".join(f"{directory}{joint}" for directory in first),
            result.get("PATH"),
            "".join(f"{joint}{self._seen('tools') / path.as_posix()}" for path in found),
        )
        return result

    @property
    def _fetched(self) -> PurePath | None:
        """Where the build sees the toolkit that wheelset has fetched."""
        root = self._toolkit.fetched if self._toolkit else None
        if root is None:
            return None
        return self._seen("tools") / root.relative_to(self._shared["tools"]).as_posix()

    def _request(self) -> str:
        catalogue, platform = self._recipe.catalogue, self._platform
        packages = {"ccache": _CCACHE}
        if platform.musl:  # its images install GPU tools by themselves; `tools` serves the others
            api = api_of(self._variant.backend or "")
            packages |= {
                (*tool.programs, *tool.files)[0]: {"apk": list(tool.packages["apk"])}
                for tool in catalogue.tools.values()
                if api in tool.used_by and "apk" in tool.packages
            }
        request: container.Request = {
            "compilers": wrappers.request(
                self._recipe,
                directory=self._directory,
                source=self._recipe.source.root_in(self._source),
                homes=[self._source, self._directory],
            ),
            "tools": list(self._programs),
            "toolkit": self._toolkit.wanted if self._toolkit else None,
            "fetched": str(self._fetched) if self._fetched else None,
            "architectures": list(self._backend.requires.architectures) if self._backend else [],
            "packages": packages if self._in_container else {},
            "excluded": repair.excluded(self._recipe),
            "fixed_requirements": list(filter(self._has_fixed_requirements, self._identifiers)),
        }
        return msgspec.json.encode(request).decode()


def _around(before: str, value: list[str] | None, after: str) -> list[str]:
    """Texts around our own value of a variable or, if we have none, around the project's."""
    return [f"{before}{value[0]}{after}"] if value else [before, after]


def _with(setting: str, key: str, words: Sequence[str]) -> str:
    """Add to a `name; key: words` setting. cibuildwheel joins the words of a repeated key."""
    return f"{setting}; {key}: {shlex.join(words)}" if words else setting
