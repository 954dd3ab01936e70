"""Comparing the merged wheels with each variant's ordinary wheel, before they are packed.

Modules and files are compared for every platform. Where this machine's dynamic linker can read the
binaries, it is also asked which libraries it maps and where it binds each symbol. It runs none of
their code for that, so the level does not matter.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path

from wheelset.formats import binaries
from wheelset.formats.identity import identity
from wheelset.formats.manifest import Layer
from wheelset.formats.wheels import Content
from wheelset.steps.merge import differences
from wheelset.steps.merge.builds import Build, is_importable, module_name
from wheelset.steps.merge.differences import Rules
from wheelset.system import files, host, process
from wheelset.system.architectures import ARCHITECTURES

_BINDING = re.compile(r"binding file (.+?) \[\d+\] to (.+?) \[\d+\]: \w+ symbol `([^']+)'")
_MAPPED = re.compile(r"^\s*(?:.+? => )?(/.+) \(0x[0-9a-f]+\)$", re.MULTILINE)


class Installed:
    """The wheels' members, as they will be installed."""

    def __init__(self, members: Mapping[str, Content], directory: Path, common: Layer) -> None:
        self._site, self._common = directory.resolve(), common
        self._names = [name for name in members if is_importable(name)]
        for name in self._names:
            content, path = members[name], self._site / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                try:
                    os.link(content, path)
                except OSError:
                    shutil.copy(content, path)
        self._identity = cache(self._identify)

    def differences(
        self, build: Build, layers: Mapping[str, Layer], rules: Rules, rewritten: Collection[str]
    ) -> Iterator[str]:
        """`layers` are a CPU variant's, then perhaps a backend's. `rewritten` files have hooks."""
        stored = dict(self._common.files)
        for layer in layers.values():
            stored |= layer.files
        links = {k: v for layer in layers.values() for k, v in layer.links.items()}
        links = build.symlinks if rules.links_as_stubs else links

        excused = [*differences.FOR_BUILDS, *rules.use_baseline]
        for name in filter(is_importable, build.paths):
            path = self._site / stored.get(links.get(name, name), links.get(name, name))
            if name in rewritten or name in build.programs or files.matches(name, excused):
                continue
            if not path.is_file():
                yield f"{name} is missing"
            elif files.sha256(path) == files.sha256(build.paths[name]):
                continue
            elif self._identity(path) not in (build.hashes[name], None):
                yield f"{name} has other contents"
        if not build.variant.backend:
            yield from self._extra_modules(build)

        cpu = next(iter(layers.values()))
        if _dynamic_linker(build):
            originals = {path: name for name, path in stored.items()}
            for name, stub in cpu.stubs.get(build.variant.name, {}).items():
                if name in build.binaries and not (name in build.symlinks and name in links):
                    yield from self._linking(build, name, stub, originals)

    def _extra_modules(self, build: Build) -> Iterator[str]:
        modules = set(filter(None, map(build.module_name, build.paths)))
        for name in self._names:
            module = module_name(name, None)
            if module and module not in modules and not module.startswith("_wheelset_"):
                yield f"there is a module {module}, which the ordinary wheel lacks"

    def _identify(self, path: Path) -> str | None:
        """None for a Mach-O file, whose load commands the merge rewrites."""
        binary = binaries.read(path)
        if binary and binary.format == "macho":
            return None
        is_ours = binary and not ARCHITECTURES.keys().isdisjoint(binary.arches)
        return (binary and is_ours and identity(path, binary)) or files.sha256(path)

    def _linking(
        self, build: Build, name: str, stub: str, originals: Mapping[str, str]
    ) -> Iterator[str]:
        ordinary_site = build.paths[name].resolve().parents[name.count("/")]
        expected = _trace(build, ordinary_site, name, {})
        actual = _trace(build, self._site, stub, originals)
        mapped = [each for each in actual[0] if each != stub]
        if sorted(mapped) != sorted(expected[0]):
            yield f"{name} maps {', '.join(sorted(mapped))}, not {', '.join(sorted(expected[0]))}"
        wrong = [key for key, target in expected[1].items() if actual[1].get(key) != target]
        for user, symbol in wrong[:3]:
            yield (
                f"when {name} is loaded, {user} gets {symbol} from "
                f"{actual[1].get((user, symbol), 'nowhere')}, not from {expected[1][user, symbol]}"
            )


def _dynamic_linker(build: Build) -> str | None:
    """This machine's, if it is glibc's and for the build's architecture."""
    arches = {each.arch for each in build.binaries.values() if each.format == "elf"}
    if build.musl or not any(host.platform() == f"linux-{arch}" for arch in arches):
        return None
    found = re.search(
        r"/\S*/ld-(linux|2\.)\S*", Path("/proc/self/maps").read_text(errors="replace")
    )
    return found[0] if found else None


def _trace(
    build: Build, site: Path, name: str, originals: Mapping[str, str]
) -> tuple[list[str], dict[tuple[str, str], str]]:
    """The wheel's files that loading one of them maps, and the source of each of their symbols."""

    @cache
    def own(path: str) -> str | None:
        real = Path(os.path.realpath(path))
        relative = real.relative_to(site).as_posix() if real.is_relative_to(site) else None
        original = originals.get(relative or "", relative)
        return build.symlinks.get(original or "", original)

    log = files.empty_directory(site.with_name("trace"))
    environment = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
    environment |= {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(log / "bindings")}
    command = [str(_dynamic_linker(build)), str(site / name)]
    output = process.run(command, env=environment, check=False, stderr=False, logged=False).output
    text = "".join(path.read_text(errors="replace") for path in log.iterdir())
    bindings = {
        (user, symbol): own(target) or "the system"
        for file, target, symbol in _BINDING.findall(text)
        if (user := own(file))
    }
    mapped = map(own, [str(site / name), *_MAPPED.findall(output)])
    return list(filter(None, mapped)), bindings
