"""The programs in a Linux wheel: each level's copy lies beside a launcher that has their name.

A copy stays in the program's directory, so that RPATHs and `/proc/self/exe` lead where they did.
Its name starts as the program's does, so that `ps` and `pgrep` still show it.
"""

import posixpath
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelset.formats import binaries, launcher
from wheelset.formats.manifest import Layer, Manifest
from wheelset.planning.catalogue import Catalogue
from wheelset.steps.merge import differences, link_order
from wheelset.steps.merge.builds import Build, is_importable
from wheelset.steps.merge.differences import Rules
from wheelset.system import files, host, process

_AMX_STATE = 0x60000


class Programs:
    """Decides which copy of each program each variant runs. Give it the variants in order."""

    def __init__(self, baseline: Build, catalogue: Catalogue, rules: Rules) -> None:
        self._baseline, self._catalogue = baseline, catalogue
        self._arch = catalogue.levels[baseline.variant.level].arch
        # A program for another system, or without the executable bit, is treated as data.
        self._names = [
            name
            for name, binary in sorted(baseline.programs.items())
            if (binary.format, binary.arch) == ("elf", self._arch)
            and baseline.paths[name].stat().st_mode & stat.S_IXUSR
            and not files.matches(name, rules.use_baseline)
        ]
        self._chosen: dict[str, dict[str, str]] = {}
        self._copies: dict[str, tuple[Build, str, dict[str, str]]] = {}

    def differ(self, build: Build, other: Build) -> bool:
        names = self._names if self._can_launch(build) else []
        return any(build.hashes[name] != other.hashes[name] for name in names)

    def add(self, build: Build, layer: Layer, lower: Sequence[str]) -> None:
        """`lower` are the shipped variants that this one includes, in rising order."""
        if build.variant.backend:
            return
        chosen = self._chosen[build.variant.name] = {}
        for name in self._names:
            stored = [self._chosen[variant][name] for variant in lower]
            wanted = libraries(build, name, layer)
            equal = (
                path
                for path in stored
                if self._copies[path][0].hashes[name] == build.hashes[name]
                and self._copies[path][2] == wanted
            )
            if stored and not self._can_launch(build):
                chosen[name] = stored[-1]
            else:
                chosen[name] = next(equal, None) or f"{name}.{build.variant.name}"
                self._copies.setdefault(chosen[name], (build, name, wanted))

    def of(self, variant: str) -> dict[str, str]:
        """The stored path of each program that has a launcher."""
        chosen = self._chosen.get(variant, {})
        return {name: path for name, path in chosen.items() if self._has_launcher(name)}

    def write(self, directory: Path) -> dict[str, Path]:
        """Every copy, by its stored path."""
        return {
            path: _copy(build, name, wanted, directory / path)
            for path, (build, name, wanted) in self._copies.items()
            if self._has_launcher(name)
        }

    def _has_launcher(self, name: str) -> bool:
        """With a raised baseline, every program needs a launcher to refuse older CPUs."""
        copies = {chosen[name] for chosen in self._chosen.values()}
        return len(copies) > 1 or bool(self._catalogue.level_features(self._baseline.variant.level))

    def _can_launch(self, build: Build) -> bool:
        """No launcher chooses a GPU build. AMX needs a permission that `execve` clears."""
        features = self._catalogue.level_features(build.variant.level)
        states = (self._catalogue.features[self._arch][name].state for name in features)
        return not build.variant.backend and not any(state & _AMX_STATE for state in states)


def libraries(build: Build, program: str, layer: Layer) -> dict[str, str]:
    """The stored path of each of the variant's libraries that a program loads, by original path."""
    direct = _links(build, program).values()
    loaded = differences.reachable(
        [build], (build.symlinks.get(n, n) for n in direct), upwards=False
    )
    return {name: layer.files[name] for name in sorted(loaded) if name in layer.files}


def _links(build: Build, program: str) -> dict[str, str]:
    """Where the installer puts a script, no RPATH can know, so it reaches no library."""
    if not is_importable(program):
        return {}
    found = binaries.links({**build.binaries, program: build.programs[program]})[program]
    return {needed: path for needed, path in found.items() if path}


def _copy(build: Build, program: str, stored: Mapping[str, str], target: Path) -> Path:
    """Write a level's copy of a program, which loads the `stored` copies of its libraries.

    The program lists every such library in DT_NEEDED, so that no other library loads the
    baseline's copy first.
    """
    files.write(target, build.paths[program].read_bytes())
    target.chmod(0o755)
    if not stored:
        return target
    binary, home = build.programs[program], posixpath.dirname(program)
    direct = {build.symlinks.get(p, p): needed for needed, p in _links(build, program).items()}
    directories = (
        link_order.from_origin(home, posixpath.dirname(path)) for path in stored.values()
    )
    rpath = ":".join(dict.fromkeys([*directories, *binary.search_paths]))
    edits = [[*(["--force-rpath"] if binary.uses_rpath else []), "--set-rpath", rpath]]
    for original, path in stored.items():
        how = ["--replace-needed", direct[original]] if original in direct else ["--add-needed"]
        edits.append([*how, posixpath.basename(path)])
    for edit in edits:
        process.run([host.bundled("patchelf"), *edit, target])
    return target


def launchers(manifest: Manifest, directory: Path) -> dict[str, Path]:
    """The file to put at each program's own path."""
    result = {}
    for program in manifest.variants[-1].layer.programs:
        # A variant that shares the copy of a lower one adds no choice.
        lowest = {v.layer.programs[program]: v.level for v in manifest.variants}
        choices = [(v.level, v.layer.programs[program]) for v in manifest.variants]
        variants = [(lv, posixpath.basename(path)) for lv, path in choices if lowest[path] == lv]
        result[program] = directory / program
        files.write(
            directory / program, launcher.make(manifest, posixpath.basename(program), variants)
        )
        result[program].chmod(0o755)
    return result
