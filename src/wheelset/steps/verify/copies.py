"""Checking the files that a process loaded against the variants that its loader chose.

A stored copy may have any name, so whether a file is a binary is told from its original path.
"""

from collections.abc import Collection, Iterable
from pathlib import PurePosixPath, PureWindowsPath

from wheelset.formats.manifest import Manifest
from wheelset.shipped.guest.protocol import Trace
from wheelset.steps.verify.wheel_set import WheelSet, is_binary, layers_of, variants_of


def wrong_copy(manifest: Manifest, trace: Trace) -> str | None:
    """A mapped library that is not the chosen copy, in words."""
    pairs = [pair for layer in layers_of(manifest) for pair in layer.files.items()]
    binaries = [(original, stored) for original, stored in pairs if is_binary(original)]
    right = manifest.common.files.copy()
    names = [name for name in (trace["cpu"], trace["gpu"]) if name]
    for name in names:
        right |= variants_of(manifest)[name].layer.files
    wrong = {path for pair in binaries for path in pair}
    wrong -= {right.get(original, original) for original, _ in binaries}
    file_names = {PurePosixPath(original).name for original, _ in binaries}
    for path in sorted(trace["mapped"]):
        is_outside = bool(PureWindowsPath(path).root)
        if is_outside and PurePosixPath(path).name in file_names:
            return f"{path} was mapped, from outside the installed wheels"
        if path in wrong and names:
            return f"{path} was mapped, which is not the copy of {' with '.join(names)}"
        if path in wrong:
            return f"{path} was mapped before the loader had run"
    return None


def used(
    wheels: WheelSet, variant: str, traces: Iterable[Trace], programs: Collection[str] = ()
) -> bool:
    """Whether any process ran code that belongs to this variant."""
    code = _code(wheels, variant)
    owners = wheels.manifest.owners() if wheels.manifest else {}
    own = {path for path, owner in owners.items() if owner.name == variant}
    if own.intersection(programs):
        return True
    if not code and (programs or wheels.launched):
        return not wheels.launched
    if wheels.manifest:
        traces = [trace for trace in traces if variant in (trace["cpu"], trace["gpu"])]
    return any(
        not code
        or any(
            stored in trace["used"] and (stored in trace["mapped"] or not is_binary(original))
            for original, stored in code.items()
        )
        for trace in traces
    )


def _code(wheels: WheelSet, name: str) -> dict[str, str]:
    """The files that make a variant what it is, from original to stored path."""
    everything = {path: path for path in wheels.core.members if is_binary(path)}
    manifest = wheels.manifest
    if manifest is None:
        return everything
    own = variants_of(manifest)[name].layer.files
    if name not in wheels.cpu_variants:
        return own  # a backend may be nothing but kernels that are read as data
    if name == wheels.baseline:
        baseline = manifest.common.files | own
        replaced = {original for variant in manifest.variants for original in variant.layer.files}
        stored = {path: baseline.get(path, path) for path in replaced if is_binary(path)}
        shipped = {path: copy for path, copy in stored.items() if copy in wheels.core.members}
        return shipped or everything | manifest.common.files
    return {original: stored for original, stored in own.items() if is_binary(original)} or own
