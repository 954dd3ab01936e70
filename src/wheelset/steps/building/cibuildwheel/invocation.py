"""One variant as a cibuildwheel command, whose options are laid over the project's own."""

import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePath, PurePosixPath

import msgspec
import tomlkit
from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.planning.plan import PlatformPlan, Variant
from wheelset.shipped import hook
from wheelset.steps.building import cache, options, repair
from wheelset.steps.building.cibuildwheel import engines, own, selection, tools
from wheelset.system import files
from wheelset.system.environments import clean_variables
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace

_INHERITED = "\0"
_CCACHE = {"dnf": ["ccache"], "yum": ["ccache"], "apk": ["ccache"]}


class Invocation:
    def __init__(
        self, workspace: Workspace, platform: PlatformPlan, variant: Variant, builds: Sequence[str]
    ) -> None:
        self._project, self._platform, self._variant = workspace.project, platform, variant
        self._identifiers = builds
        self._own = own.OwnSettings(workspace.project)
        self._backend = platform.backends.get(variant.backend or "")
        self._programs = self._backend.tools if self._backend else ()
        self._in_container = platform.os == "linux"
        self._shared = {
            "hook": workspace.work / "hook",
            "ccache": workspace.work / "ccache",
            "tools": tools.folder(platform),
        }
        self._folder: PurePath = workspace.work / "cibuildwheel"
        self._source: PurePath = workspace.source_copy
        if self._in_container:
            self._folder, self._source = PurePosixPath("/tmp/wheelset"), PurePosixPath("/project")
        objects = str(self._folder / "objects")
        self._settings = options.settings(self._project, variant.options, objects)

    def prepare(self, scratch: Path) -> tuple[list[str], dict[str, str]]:
        """Write what the run reads. Returns its command, less the folders, and its variables."""
        for path in self._shared.values():
            path.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hook.__file__, self._shared["hook"] / "hook.py")
        system = self._platform.os
        command, variables = selection.command(self._platform, clean_variables())
        variables["SOURCE_DATE_EPOCH"] = str(wheels.source_date())
        variables["CIBW_TEST_SKIP"] = "*"  # verify tests the merged wheels
        if self._variant.name != next(iter(self._platform.variants)) and not self._backend:
            variables[own.variable("audit-command", system)] = ""  # levels use the same ABI

        script = str(self._seen("hook") / "hook.py")
        quoted = f'"{script}"' if system == "windows" else shlex.quote(script)
        own.append(variables, "before-build", system, f"python -I {quoted}", " && ")
        single = [f"{k}={v}" for k, v in self._settings.items() if isinstance(v, str)]
        own.append(variables, "config-settings", system, shlex.join(single))
        self._add_environment(variables)

        overrides = [*self._own.table.get("overrides", []), *map(self._override, self._identifiers)]
        config = {"tool": {"cibuildwheel": self._own.table | {"overrides": overrides}}}
        files.write(scratch / "cibuildwheel.toml", tomlkit.dumps(config).encode())
        for option in ("build-frontend", "container-engine"):  # they are in the overrides now
            for suffix in ("", system):
                variables.pop(own.variable(option, suffix), None)
        return [*command, f"--config-file={scratch / 'cibuildwheel.toml'}"], variables

    def _seen(self, name: str) -> PurePath:
        """Where the build sees one of the shared folders."""
        return PurePosixPath("/wheelset", name) if self._in_container else self._shared[name]

    def _override(self, identifier: str) -> dict[str, str]:
        frontend = self._frontend(identifier)
        # Unlike `config-settings`, repeated arguments add to the project's list of the same key.
        lists = {key: each for key, each in self._settings.items() if isinstance(each, list)}
        arguments = [f"-C{key}={value}" for key, each in lists.items() for value in each]
        if self._has_fixed_requirements(identifier):
            arguments.append(f"--env-dir={self._folder / 'requirements'}")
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
        """Headers in a random folder defeat the cache, and leave its name in the binaries.

        Only `build` can be told the folder, and its releases for Python 3.9 cannot.
        """
        frontend = self._frontend(identifier)
        decided = re.search(r"--no-isolation|--env-dir|\s-\w*n\b", frontend)
        return frontend.startswith("build") and not decided and identifier[2:5] != "39-"

    def _add_environment(self, variables: dict[str, str]) -> None:
        """Each text travels in a variable of its own, so that nothing reads it as shell code."""
        carriers: list[str] = []

        def carried(text: str) -> str:
            carriers.append(f"WHEELSET_TEXT_{len(carriers)}")
            variables[carriers[-1]] = text
            return f"${{{carriers[-1]}}}"

        assignments = []
        for name, value in self._environment().items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise UsageError(f"cibuildwheel cannot set a variable named {name!r}")
            parts = (carried(text) if text else "" for text in value.split(_INHERITED))
            joined = f"${{{name}}}".join(parts)
            assignments.append(f'{name}="{joined}"')
        own.append(variables, "environment", self._platform.os, " ".join(assignments))
        if self._in_container:
            own.append(variables, "environment-pass", "linux", " ".join(carriers))

    def _environment(self) -> dict[str, str]:
        """The build's variables. `_INHERITED` stands for the value that the project gave."""
        project, platform, chosen = self._project, self._platform, self._variant.options
        if platform.compiler == "gnu":
            hidden = (f"-ffile-prefix-map={path}=." for path in (self._source, self._folder))
            chosen = replace(chosen, flags=(*chosen.flags, *hidden))
        alone = options.variables(project, chosen, platform.compiler, {})
        added = options.variables(
            project, chosen, platform.compiler, dict.fromkeys(alone, _INHERITED)
        )
        result = {"PYTHONHASHSEED": "0", "GIT_CEILING_DIRECTORIES": str(self._source.parent)}
        for name, value in added.items():
            # What we would use without the project's value goes first, so that its value wins.
            default = alone[name].removesuffix(value.removeprefix(_INHERITED).lstrip())
            result[name] = default + value if value.startswith(_INHERITED) else value

        found = tools.search_path(project.catalogue, platform, self._programs)
        folders = [
            str(self._folder / "bin"),
            result.get("PATH", _INHERITED),
            *(str(self._seen("tools") / path.as_posix()) for path in found),
        ]
        return result | {
            "PATH": (";" if platform.os == "windows" else ":").join(folders),
            "CCACHE_DIR": str(self._seen("ccache")),
            **cache.FRESH_SOURCE,
            # Docker writes as root, and the user must be able to delete the cache.
            **({"CCACHE_UMASK": "000"} if self._in_container else {}),
            hook.REQUEST: self._request(),
        }

    def _request(self) -> str:
        entries, platform = self._project.catalogue, self._platform
        # Only musl images install GPU tools by themselves; `tools` serves the others.
        own_tools = self._programs if platform.musl else ()
        packages = {"ccache": _CCACHE, **{p: tools.packages(entries, p) for p in own_tools}}
        drivers = self._backend.system_libraries if self._backend else ()
        request = {
            "folder": str(self._folder),
            "flags": entries.levels[self._variant.level].flags[platform.compiler],
            "tools": self._programs,
            "packages": packages if self._in_container else {},
            "excluded": (*drivers, *repair.DRIVER_DLLS) if platform.os == "windows" else drivers,
            "fixed_requirements": list(filter(self._has_fixed_requirements, self._identifiers)),
        }
        return msgspec.json.encode(request).decode()


def _with(setting: str, key: str, words: Sequence[str]) -> str:
    """Add to a `name; key: words` setting. cibuildwheel joins the words of a repeated key."""
    return f"{setting}; {key}: {shlex.join(words)}" if words else setting
