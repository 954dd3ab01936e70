"""Auditing a wheel, with the backend wheels that belong to it if wheelset made it."""

import dataclasses
import logging
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import binaries
from wheelset.formats.results.audit import Finding, WheelAudit
from wheelset.steps.audit import advice, contents, gpu, libraries, python_abi, reading, risks, tags
from wheelset.steps.audit.callers import Users
from wheelset.steps.audit.instructions import Verdict
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.reading import Reading
from wheelset.steps.audit.rules import Problem, listed
from wheelset.steps.audit.scan import Scanner

_SYMBOLS_LISTED = 24

log = logging.getLogger(__name__)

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
    kernels = {name: gpu.Kernels(name, policy) for name in backends}
    readings: dict[str | None, Reading] = {}
    with tempfile.TemporaryDirectory(dir=scratch) as temporary, Scanner() as scanner:
        for backend, path in [(None, core), *backends.items()]:
            directory = Path(tempfile.mkdtemp(dir=temporary))
            inspect = kernels[backend].add if backend else None
            readings[backend] = reading.read(path, policy, scanner, directory, inspect)
        interfaces = {file: i for r in readings.values() for file, i in r.interfaces.items()}
        fitting = {f: r.binaries[f] for r in readings.values() for f in sorted(r.interfaces)}
        asking = {file for each in readings.values() for file in each.asking}
        users = Users([core, *backends.values()], fitting, interfaces, asking, policy)
        verdicts = {name: _verdicts(each, users, scanner) for name, each in readings.items()}

    dependent = any(each.has_dependencies for each in readings.values())
    linking = libraries.check(fitting, readings[None].promise, policy, dependent)
    bundled = binaries.links(fitting)
    defined = {name for interface in interfaces.values() for name in interface.exports}

    audits = []
    for backend, each in readings.items():
        findings = [
            replace(finding, file=file)
            for (file, _), verdict in verdicts[backend].items()
            for finding in verdict.findings
        ]
        findings += [
            libraries.finding("tag", file, problem, policy)
            for file, problem in _broken_promises(each, policy, bundled, defined)
        ]
        findings += [finding for finding in linking if finding.file in each.binaries]
        findings += [*contents.architecture(each.promise, each.binaries), *each.record]
        if policy.manifest:
            findings += contents.layout(policy.manifest, backend, each.hashes)
        if expect and not backend:
            findings += expect({f: h for r in readings.values() for f, h in r.hashes.items()})
        on_gpu = kernels[backend].judge(each.binaries) if backend else gpu.GpuVerdict()
        summary = _summary(each, verdicts[backend], policy, findings, on_gpu)
        audits.append(replace(summary, warnings=_warnings(each, policy)))
    return audits


def _warnings(each: Reading, policy: Policy) -> list[str]:
    """Variants of one file share a line, under the path of the ordinary build."""
    files = {policy.original(file): file for file in sorted(each.interfaces)}
    stubs = policy.manifest.stubs() if policy.manifest else set()
    linked = {
        name: (each.binaries[file], each.interfaces[file])
        for name, file in files.items()
        if file not in stubs
    }
    sharing: dict[str, list[str]] = {}
    for name in linked:
        for risk in each.risks[files[name]]:
            sharing.setdefault(risk, []).append(name)
    found = [f"{listed(names, 3)}: {risk}" for risk, names in sharing.items()]
    found += risks.of_wheel(each.name, each.promise, linked, each.licences)
    return [f"warning: {line}" for line in found]


def _verdicts(each: Reading, users: Users, scanner: Scanner) -> dict[tuple[str, str], Verdict]:
    """Copies of one file are analysed once. The largest file takes longest, and would cost most
    to send to a worker, so this process analyses it while the workers do the rest."""
    started: dict[object, Callable[[], Verdict]] = {}
    pending = {}
    for (file, arch), subject in sorted(each.unanalysed.items(), key=lambda item: -item[1].size):
        callers = users.of(file)
        if (key := (each.hashes[file], subject.terms, callers)) not in started:
            if subject.size > reading.LARGE_FILE:
                log.info("looking for the CPU tests in %r", file)
            job = partial(subject.judge, callers, file in each.asking)
            started[key] = scanner.run(job) if started else cache(job)
        pending[file, arch] = started[key]
    verdicts = dict(each.verdicts)
    for (file, arch), result in pending.items():
        verdict = verdicts[file, arch] = result()
        if verdict.needs and users.loader_may_test(file):
            callers = dataclasses.replace(users.of(file), loader_may_test=True)
            verdicts[file, arch] = each.unanalysed[file, arch].judge(callers)
    return dict(sorted(verdicts.items()))


def _broken_promises(
    each: Reading,
    policy: Policy,
    bundled: Mapping[str, Mapping[str, str | None]],
    defined: Set[str],
) -> Iterator[tuple[str, Problem]]:
    if each.promise.format is None:
        return
    stored = {policy.original(file): file for file in sorted(each.interfaces)}
    originals = {name: each.binaries[file] for name, file in stored.items()}
    for name, problem in python_abi.suffixes(each.promise, originals, each.hashes.keys()):
        yield stored[name], problem
    for file, interface in sorted(each.interfaces.items()):
        binary = each.binaries[file]
        from_python = {n for n in interface.imports if n.startswith(python_abi.C_API)} - defined
        linked = {name: each.interfaces.get(own or "") for name, own in bundled[file].items()}
        for problem in (
            *tags.check(each.promise, binary, interface, bundled[file]),
            *libraries.undefined_symbols(interface, defined, each.has_dependencies),
            *tags.old_cxx_runtime(interface, linked),
            *python_abi.check(each.promise, policy.original(file), binary, from_python),
        ):
            yield file, problem


def _summary(
    each: Reading,
    verdicts: Mapping[tuple[str, str], Verdict],
    policy: Policy,
    findings: list[Finding],
    on_gpu: gpu.GpuVerdict,
) -> WheelAudit:
    used: dict[tuple[str | None, str], set[str]] = {}
    for (file, arch), verdict in verdicts.items():
        variant = policy.variant(file)
        used.setdefault((variant.name if variant else None, arch), set()).update(verdict.needs)
    lowest = {(name, arch): policy.lowest(arch, needs) for (name, arch), needs in used.items()}
    decoded = {file for file, _ in verdicts}
    return WheelAudit(
        wheel=each.name,
        sha256=each.sha256,
        binaries=len(decoded),
        not_decoded=len(each.interfaces.keys() - decoded),
        allowed={arch: policy.level(arch) for name, arch in used if not name},
        needs={arch: level for (name, arch), level in lowest.items() if not name},
        variant_needs={name: level for (name, _), level in lowest.items() if name},
        findings=[_with_original(finding, policy) for finding in findings + on_gpu.findings],
        gpu_code=on_gpu.code,
        missing_tiers=on_gpu.missing_tiers,
        hints=list(_exemptions(findings, policy)),
    )


def _with_original(finding: Finding, policy: Policy) -> Finding:
    original = policy.original(finding.file)
    is_moved = original != finding.file and finding.kind != "contents"
    return replace(finding, original=original) if is_moved else finding


def _exemptions(findings: list[Finding], policy: Policy) -> Iterator[str]:
    """One for each file that is undecided and does not fail. A library's copies share one."""
    open_findings = [finding for finding in findings if not finding.exempt]
    failing = {f.file for f in open_findings if f.kind == "instruction" and not f.undecided}
    undecided: dict[tuple[str, str], list[Finding]] = {}
    for finding in open_findings:
        if finding.undecided and finding.file not in failing:
            stem = posixpath.basename(policy.original(finding.file)).partition(".")[0]
            undecided.setdefault((stem, finding.kind), []).append(finding)
    for group in undecided.values():
        symbols = dict.fromkeys(s for f in group for s in f.symbols or [f.symbol or "*"])
        # The address of a stripped function changes with each build.
        is_nameable = len(symbols) <= _SYMBOLS_LISTED and not any(s[:2] == "0x" for s in symbols)
        copies = [policy.original(finding.file) for finding in group]
        yield advice.exemption(copies, symbols if is_nameable else ())
