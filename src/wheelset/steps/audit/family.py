"""Auditing a wheel, with the backend wheels that belong to it if wheelset made it."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from wheelset.formats.results.audit import Finding, WheelAudit
from wheelset.steps.audit import contents, gpu, libraries, reading
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.reading import Reading
from wheelset.steps.audit.scan import Scanner
from wheelset.system.errors import UsageError

Expectation = Callable[[Mapping[str, str]], Iterable[Finding]]


def audit(
    core: Path,
    backends: Mapping[str, Path],
    policy: Policy,
    scratch: Path | None = None,
    expect: Expectation | None = None,
) -> list[WheelAudit]:
    """The audit of `core`, then of each backend's wheel.

    `expect` is given the hash of every file in them all, and returns more findings for the core.
    """
    kind, arches = contents.tagged(core.name)
    if kind and not arches:
        raise UsageError(f"{core.name}: only x86-64 and Arm64 wheels can be audited")
    kernels = {name: gpu.Kernels(name, policy) for name in backends}
    with Scanner() as scanner:
        readings: dict[str | None, Reading] = {
            None: reading.read(core, policy, scanner, scratch, None)
        }
        for name, path in backends.items():
            readings[name] = reading.read(path, policy, scanner, scratch, kernels[name].add)

    fitting = {
        file: binary
        for each in readings.values()
        for file, binary in each.binaries.items()
        if contents.runs_on(binary, kind, arches)
    }
    dependent = any(each.has_dependencies for each in readings.values())
    linking = libraries.check(fitting, policy, dependent)

    audits = []
    for backend, each in readings.items():
        findings = [finding for verdict in each.verdicts.values() for finding in verdict.findings]
        findings += [finding for finding in linking if finding.file in each.binaries]
        findings += [*contents.architecture(each.name, each.binaries), *each.record]
        if policy.manifest:
            findings += contents.layout(policy.manifest, backend, each.hashes)
        if expect and not backend:
            findings += expect({f: h for r in readings.values() for f, h in r.hashes.items()})
        on_gpu = kernels[backend].judge(each.binaries) if backend else gpu.Verdict()
        audits.append(_summary(each, policy, findings, on_gpu))
    return audits


def _summary(
    each: Reading, policy: Policy, findings: list[Finding], on_gpu: gpu.Verdict
) -> WheelAudit:
    used: dict[tuple[str | None, str], set[str]] = {}
    for (file, arch), verdict in each.verdicts.items():
        variant = policy.variant(file)
        used.setdefault((variant.name if variant else None, arch), set()).update(verdict.needs)
    lowest = {(name, arch): policy.lowest(arch, needs) for (name, arch), needs in used.items()}
    return WheelAudit(
        wheel=each.name,
        sha256=each.sha256,
        binaries=len({file for file, _ in each.verdicts}),
        allowed={arch: policy.level(arch) for name, arch in used if not name},
        needs={arch: level for (name, arch), level in lowest.items() if not name},
        variant_needs={name: level for (name, _), level in lowest.items() if name},
        findings=findings + on_gpu.findings,
        gpu_code=on_gpu.code,
        missing_tiers=on_gpu.missing_tiers,
    )
