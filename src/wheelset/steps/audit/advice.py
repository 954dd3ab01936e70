"""Advice on instruction findings: the flags that caused them, and the lines that put them right."""

import glob
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.formats.results.audit import Finding, WheelAudit
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.config import Config
from wheelset.planning.plan import PlatformPlan
from wheelset.system import files
from wheelset.system.errors import UsageError
from wheelset.workspace.source import Source, is_build_file
from wheelset.workspace.state import Workspace

Flags = Mapping[str, Sequence[str]]
"""The sources that each of the project's flags was given for."""

_WHOLE_CPU = re.compile(
    r"-m(?:arch|cpu)=(?!x86-64(?!-v)|armv8-a(?!\+))[\w.+-]+|[/-]arch:\w+|-xHost"
    r"|(?:-C ?)?target-cpu=[\w-]+"
)
_FLAG = re.compile(rf"(?<![\w-])(?:{_WHOLE_CPU.pattern}|-m[\w.-]+)")
_SPELLINGS = {"sse4": "sse4.2", "crc32": "sse4.2", "abm": "lzcnt+popcnt"}
_NOT_SETTING = ("#", "//", "message(", "check_c")  # comments, and CMake that only tells or asks
_UNSTRIPPED = b"crtstuff.c\0"
"""GCC's start-up file, which is named in every symbol table that names the others."""
_SHOWN = 4
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Adviser:
    catalogue: Catalogue
    config: Config
    named_levels: Sequence[str]
    baseline: str
    source: Source

    @classmethod
    def of(cls, workspace: Workspace, platform: PlatformPlan) -> "Adviser":
        project, baseline = workspace.project, platform.ordinary.level
        return cls(
            project.catalogue, project.config, project.named_levels, baseline, workspace.source
        )

    def advised(
        self, audit: WheelAudit, wheel: Path, origin: Callable[[str], tuple[str, Flags]]
    ) -> WheelAudit:
        """`origin` gives a file's name in the ordinary wheel, and the flags of its build."""
        unguarded: dict[str, set[str]] = {}
        for finding in audit.findings:
            if finding.feature and not finding.exempt:
                unguarded.setdefault(finding.file, set()).add(finding.feature)
        hints: list[str] = []
        causes: list[str] = []
        modules, explained = [], set()
        with wheels.open_wheel(wheel) as archive:
            members = {wheels.installed_name(name): name for name in archive.namelist()}
            for file, features in unguarded.items():
                (name, flags), content = origin(file), archive.read(members[file])
                if files.matches(name, wheels.VENDORED):
                    hints.append(
                        f"{name} was copied in from the build machine, so no flag of this project "
                        "reached it. Link to a build of it for the baseline CPU."
                    )
                    continue
                own = self._causes(content, features, flags)
                if (stem := posixpath.basename(name).partition(".")[0]) not in explained:
                    hints += self._explanation(name, content, features, own)
                explained.add(stem)  # a library may have several copies
                causes += own
                if own and not audit.hints and b"PyInit_" in content:
                    modules.append(name)
        failing = [each for each in audit.findings if each.feature and not each.exempt]
        levels = {each.variant for each in failing}
        if levels <= self.catalogue.levels.keys() - {self.baseline} and not causes:
            hints += self._extended(failing)
        elif unguarded:
            hints += self._remedies(set().union(*unguarded.values()), [*dict.fromkeys(causes)])
        # Python code may test the CPU before it imports a module, and no binary shows that.
        hints += [exemption([name], ()) for name in modules if audit.binaries > len(modules)]
        return replace(audit, hints=[*dict.fromkeys(hints), *audit.hints])

    def _causes(self, content: bytes, features: Set[str], flags: Flags) -> dict[str, list[str]]:
        """The flags that can have given a file these features, each with its sources there."""
        found = {}
        for flag, sources in flags.items():
            names = [posixpath.basename(source) for source in sources]
            linked = [n for n in names if f"{n}\0".encode() in content or n.startswith("the crate")]
            if self._enables(flag, features):
                found[flag] = linked if _UNSTRIPPED in content else names
        return {flag: names for flag, names in found.items() if names} or found

    def _explanation(
        self, file: str, content: bytes, features: Set[str], causes: Flags
    ) -> list[str]:
        lines = [at for at in _build_lines(self.source) if self._enables(at[2], features)]
        found = []
        for flag, names in causes.items():
            found += [f"{flag} reached {_some(names)}"] if names else []
            found += [f"{path}:{line} sets {f}" for path, line, f, _ in lines if f == flag][:_SHOWN]
        if causes:
            return found
        # A compiler that is called by its path has no wrapper. Debug information lists its flags,
        # or the line that sets one may name the file.
        stem = posixpath.basename(file).partition(".")[0]
        found = [
            f"{path}:{line} sets {flag}"
            for path, line, flag, text in lines
            if f" {flag} ".encode() in content or re.search(rf"\b{re.escape(stem)}\b", text)
        ]
        if found:
            return [
                *found[:_SHOWN],
                "That compiler has no wrapper; remove the flag from the build.",
            ]
        return [
            f"No CPU flag of the build explains {file}; "
            "look for assembly, `target` attributes and prebuilt code."
        ]

    def _remedies(self, used: Set[str], flags: Sequence[str]) -> list[str]:
        lines = self._raised(used, flags)
        if flags:
            overrides = _toml([*self.config.override_flags, *flags])
            lines.append(f"override-flags = {overrides}  # #ifdef fallbacks take over")
        if not lines:
            return []
        which = "one of these" if flags and lines[1:] else "this"
        if flags and "fma" in used:
            lines.append(
                "With `override-flags`, levels without FMA round `a * b + c` differently from the "
                "ordinary wheel, whatever `fp-contract` says."
            )
        return [f"Add {which} to [tool.wheelset] in pyproject.toml:", *lines]

    def _extended(self, findings: Sequence[Finding]) -> Iterator[str]:
        """Where only a level's own code uses more, as under `#ifdef`, the baseline can stay."""
        for level in dict.fromkeys(str(each.variant) for each in findings):
            used = {str(each.feature) for each in findings if each.variant == level}
            yield f"Take {level} out of `cpu`."
            if used <= self.catalogue.features[self.catalogue.levels[level].arch].keys():
                yield f"{self.catalogue.level_name('+'.join([level, *used]))} can take its place."

    def _raised(self, used: Set[str], flags: Sequence[str]) -> list[str]:
        """The setting for the lowest baseline that runs the code. Empty if no level does."""
        catalogue, arch = self.catalogue, self.catalogue.levels[self.baseline].arch
        if not used <= catalogue.features[arch].keys():
            return []
        # With more instructions to choose from, the compiler may use all that the flags allow.
        allowed = set(used).union(*map(self._features, flags))
        general = [name for name in catalogue.levels_of(arch) if catalogue.levels[name].default]
        in_levels = {feature for name in general for feature in catalogue.level_features(name)}
        needed = {*used, *allowed & in_levels, *catalogue.level_features(self.baseline)}
        features = {name: {*catalogue.level_features(name)} for name in general}
        base = next(name for name in general if needed & in_levels <= features[name])
        if arch != "x86_64":  # many Arm CPUs in use have only some features of the next level
            base = next(name for name in reversed(general) if features[name] <= needed)
        level = catalogue.level_name("+".join([base, *needed]))
        others = [name for name in self.config.baseline if catalogue.levels[name].arch != arch]
        value = _toml([level, *others] if others else level)
        setting = f"baseline = {value}  # older CPUs get an ImportError"
        lower = [
            name
            for name in self.named_levels
            if catalogue.levels[name].arch == arch
            and name != catalogue.baseline(arch)
            and not catalogue.includes(name.partition("+")[0], base)
        ]
        return [setting + (f"; take {', '.join(lower)} out of `cpu` too" if lower else "")]

    def _enables(self, flag: str, features: Set[str]) -> bool:
        return bool(_WHOLE_CPU.match(flag)) or not features.isdisjoint(self._features(flag))

    def _features(self, flag: str) -> set[str]:
        """What a flag turns on, as far as the catalogue knows."""
        name = re.sub(r"^(-m(arch=)?|-C ?target-(feature=\+|cpu=))", "", flag)
        lowest = self.catalogue.baseline(self.catalogue.levels[self.baseline].arch)
        given = name if name in self.catalogue.levels else f"{lowest}+{_SPELLINGS.get(name, name)}"
        try:
            known = self.catalogue.with_levels([given])
        except UsageError:
            return set()
        return set(known.level_features(known.level_name(given)))


def exemption(copies: Sequence[str], symbols: Iterable[str]) -> str:
    """A table for pyproject.toml. With no symbols it is for the whole file."""
    names, file = [glob.escape(symbol) for symbol in symbols], copies[0]
    name, *others = {glob.escape(posixpath.basename(path)) for path in copies}
    name = f"{name.partition('.')[0]}.*" if others else name
    name = re.sub(r"(?:-[0-9a-f]{8}|\.cp(?:ython-)?3\d+|\.abi3).*", "*", name)
    condition, reason = (
        "a CPU test does come before",
        "the code tests the CPU before it calls these",
    )
    subject = f"these functions of {file}" if names else f"this code in {file}"
    if names == ["undefined-symbol"]:
        condition, reason = "another library defines", "a dependency loads that library first"
        subject = f"these symbols of {file}"
    lines = ["[[tool.wheelset.exempt]]", f"file = {_toml(name)}"]
    lines += [f"symbols = {_toml(names)}"] * bool(names) + [f"reason = {_toml(reason)}"]
    return "\n".join([f"If {condition} {subject}, add to pyproject.toml:", *lines])


def _toml(value: str | list[str]) -> str:
    """JSON's strings and arrays are TOML's too."""
    return json.dumps(value, ensure_ascii=False)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if names[_SHOWN:] else ""
    return ", ".join(names[:_SHOWN]) + more


def _build_lines(source: Source) -> Iterator[tuple[str, int, str, str]]:
    """The path, line number, flag and line of each setting, those nearest the root first."""
    for name in sorted(filter(is_build_file, source.paths), key=lambda n: (n.count("/"), n)):
        path = source.root / name
        if path.is_file() and path.stat().st_size <= _MAX_BYTES:
            for number, line in enumerate(path.read_text("utf-8", "replace").split("\n"), 1):
                if not line.lstrip().startswith(_NOT_SETTING):
                    yield from ((name, number, flag, line) for flag in _FLAG.findall(line))
