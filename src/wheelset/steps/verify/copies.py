"""Holding the files that a process used against the variants that its loader chose."""

from collections.abc import Iterable
from pathlib import PurePosixPath, PureWindowsPath

from wheelset.formats.manifest import Manifest, Variant
from wheelset.steps.verify.runs import Trace
from wheelset.steps.verify.subject import Subject, is_binary


def best(variants: Iterable[Variant], manifest: Manifest, features: Iterable[str]) -> str | None:
    """The variant that a CPU deserves, worked out apart from the loader that is under test."""
    present = set(features)
    return next((v.name for v in variants if present.issuperset(manifest.levels[v.level])), None)


def chosen(trace: Trace, backend: str | None) -> str | None:
    """The variant that a process chose: its GPU variant on a backend's target."""
    return _gpu_variant(trace) if backend else trace.cpu


def wrong_copy(manifest: Manifest, trace: Trace) -> str | None:
    """A mapped library that is not the chosen copy, in words."""
    variants = _variants(manifest)
    layers = [manifest.common, *(variant.layer for variant in variants.values())]
    originals = {original for layer in layers for original in layer.files}
    stored = {path for layer in layers for path in layer.files.values()}
    right = manifest.common.files.copy()
    names = [name for name in (trace.cpu, _gpu_variant(trace)) if name]
    for name in names:
        right |= variants[name].layer.files
    wrong = (originals | stored) - {right.get(original, original) for original in originals}
    file_names = {PurePosixPath(original).name for original in originals}
    for path in sorted(filter(is_binary, trace.mapped)):
        is_outside = bool(PureWindowsPath(path).root)
        if is_outside and PurePosixPath(path).name in file_names:
            return f"{path} was mapped, from outside the installed wheels"
        if path in wrong and names:
            return f"{path} was mapped, which is not the copy of {' with '.join(names)}"
        if path in wrong:
            return f"{path} was mapped before the loader had run"
    return None


def used(subject: Subject, variant: str, traces: Iterable[Trace]) -> bool:
    """Whether any process ran code that belongs to this variant."""
    code = _code(subject, variant)
    if subject.manifest:
        traces = [trace for trace in traces if variant in (trace.cpu, _gpu_variant(trace))]
    return any(
        not code or any(p in (t.mapped if is_binary(p) else t.opened) for p in code) for t in traces
    )


def _code(subject: Subject, name: str) -> set[str]:
    """The files that make a variant what it is."""
    everything = set(filter(is_binary, subject.core.members))
    manifest = subject.manifest
    if manifest is None:
        return everything
    own = _variants(manifest)[name].layer.files
    if name not in subject.cpu_variants:
        return set(own.values())  # a backend may be nothing but kernels that are read as data
    if name == subject.cpu_variants[0]:
        replaced = {original for variant in manifest.variants for original in variant.layer.files}
        baseline = manifest.common.files | own
        return {baseline.get(path, path) for path in replaced} & everything or everything
    return set(filter(is_binary, own.values())) or set(own.values())


def _variants(manifest: Manifest) -> dict[str, Variant]:
    variants = [*manifest.variants, *(v for backend in manifest.backends for v in backend.variants)]
    return {variant.name: variant for variant in variants}


def _gpu_variant(trace: Trace) -> str | None:
    name: str | None = trace.gpu.get("variant") or trace.gpu.get("chosen")
    return name
