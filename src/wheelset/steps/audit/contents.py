"""Checking a wheel's files against its tags, its RECORD, its manifest and the plan."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.formats.binaries import Binary
from wheelset.formats.manifest import Manifest
from wheelset.formats.results.audit import Finding
from wheelset.formats.results.build import WheelFamily
from wheelset.planning.plan import PlatformPlan
from wheelset.steps.audit.tags import Promise


def architecture(promise: Promise, found: Mapping[str, Binary]) -> Iterator[Finding]:
    """Some packages carry helpers for other systems. But a module must fit, and something must."""
    kind, arches = promise.format, promise.arches
    libraries = {file: b for file, b in found.items() if not b.executable}
    any_fits = any(promise.fits(binary) for binary in libraries.values())
    for file, binary in libraries.items():
        if kind and (not promise.fits(binary) or not set(arches) <= set(binary.arches)):
            yield Finding(
                kind="architecture",
                file=file,
                message=f"is {binary.format} for {binary.arch}, "
                f"but the wheel's tag says {kind} for {' and '.join(arches) or promise.platform}",
                exempt="it is no Python module, and the wheel has libraries that do fit"
                if any_fits and not binary.module_inits
                else None,
            )


def record(name: str, recorded: Mapping[str, str], hashes: Mapping[str, str]) -> Iterator[Finding]:
    """`hashes` has the SHA-256 of each member but the RECORD at `name`."""
    listed = {member: digest for member, digest in recorded.items() if member != name}
    for member, digest in hashes.items():
        if member not in listed:
            yield _wrong(member, "is not in RECORD")
        elif listed[member] != wheels.record_hash(bytes.fromhex(digest)):
            yield _wrong(member, "does not have the hash that RECORD gives")
    for member in sorted(listed.keys() - hashes.keys()):
        yield _wrong(member, "is in RECORD, but not in the wheel")


def layout(manifest: Manifest, backend: str | None, files: Mapping[str, str]) -> Iterator[Finding]:
    """Compare the files of the core wheel, or of a backend's, with the manifest."""
    own = next((entry for entry in manifest.backends if entry.name == backend), None)
    layers = [v.layer for v in (own or manifest).variants] + ([] if own else [manifest.common])
    expected = {stored for layer in layers for stored in layer.stored()}
    expected.update(filter(None, [own.stamp if own else manifest.check]))
    for file in sorted(expected - files.keys()):
        yield _wrong(file, "is in the manifest, but not in the wheel")
    store = "" if own else f"{manifest.directory}/variants/"
    for file in sorted(files.keys() - expected):
        if file.startswith(store) and not file.partition("/")[0].endswith(".dist-info"):
            yield _wrong(file, "belongs to no variant in the manifest")


def planned(
    plan: PlatformPlan, family: WheelFamily, manifest: Manifest, files: Mapping[str, str]
) -> Iterator[Finding]:
    """Compare a core wheel and its backend wheels with the plan and with what the merge wrote."""
    shipped = {v.name: v for backend in manifest.backends for v in backend.variants}
    shipped |= {v.name: v for v in manifest.variants}
    for name, variant in plan.variants.items():
        if name not in shipped and name not in family.left_out and not variant.only_if_static:
            yield _wrong(family.core, f"lacks the planned variant {name}")
        elif name in shipped and shipped[name].level != variant.level:
            yield _wrong(family.core, f"has {name} at {shipped[name].level}, not {variant.level}")
    for name in sorted(shipped.keys() - plan.variants.keys()):
        yield _wrong(family.core, f"has the variant {name}, which is not in the plan")
    for backend in manifest.backends:
        if backend.name not in family.backends:
            yield _wrong(family.core, f"has no wheel for its {backend.name} backend")
        wanted = plan.backends[backend.name].requires if backend.name in plan.backends else None
        # The merge fills in the toolkit's version.
        if wanted and backend.requires != replace(
            wanted, toolkit=wanted.toolkit or backend.requires.toolkit
        ):
            yield _wrong(family.core, f"does not have the plan's `requires` for {backend.name}")
    if plan.arch not in Promise.of(family.core).arches:
        yield _wrong(family.core, f"is not tagged for {plan.name}")
    for built in family.variants:
        for file, digest in built.files.items():
            if files.get(file) != digest:
                yield _wrong(file, f"is missing, or is not the file built for {built.name}")


def _wrong(file: str, message: str) -> Finding:
    return Finding(kind="contents", file=file, message=message)
