"""The inspect step: a fault that one wheel shows stops a release before the next build starts.

It looks at the ordinary wheel, and at the baseline's if that was built with other flags or options.
"""

import logging
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import pypi
from wheelset.formats.results.build import Built, Inspected
from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.planning.config import Exemption
from wheelset.planning.plan import PlatformPlan, Step
from wheelset.shipped.builder.flags import DEFAULT_CPU
from wheelset.steps import gate
from wheelset.steps.audit import advice
from wheelset.steps.verify import step as verify_step
from wheelset.steps.verify.options import Options
from wheelset.system.errors import GateError
from wheelset.workspace.context import Context, Unkeyed
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

_ANY_INSTRUCTION = Exemption(file="*", reason="the variants are built with other flags")


@dataclass(frozen=True)
class Inputs:
    platform: PlatformPlan
    """With only the baseline."""
    exemptions: tuple[Exemption, ...]
    override_flags: tuple[str, ...]
    is_pypi: bool
    skip_imports: tuple[str, ...]
    is_pinned: bool
    """Whether it imports only beside one version of a dependency, which pip would not know."""
    options: Unkeyed[Options]
    adviser: Unkeyed[advice.Adviser]


def inputs(workspace: Workspace, step: Step) -> Inputs:
    platform, config = workspace.plan.platforms[step.platform], workspace.project.config
    baseline = platform.variants[platform.ordinary.level]
    return Inputs(
        replace(platform, variants={baseline.name: baseline}, backends={}, left_out={}, targets=()),
        (*config.exempt, *_provided(config.build_against)),
        config.override_flags,
        pypi.is_pypi(gate.Inputs.of(workspace).index),
        config.skip_imports,
        bool(workspace.project.dependency),
        Unkeyed(verify_step.options(workspace, step)),
        Unkeyed(advice.Adviser.of(workspace, platform)),
    )


def _provided(dependency: Dependency) -> list[Exemption]:
    names = tuple(form.format(glob) for glob in dependency.libraries for form in ("{}", "*/{}"))
    exemption = Exemption(file="*", symbols=names, reason=f"{dependency.name} provides it")
    return [exemption] if names else []


def execute(inputs: Inputs, context: Context) -> Inspected:
    from wheelset.steps.building import notes
    from wheelset.steps.verify import first

    (build,) = context.needs
    platform, built = inputs.platform, build.result(Built)
    is_ordinary = build.step.variant == platform.ordinary.name
    if not (is_ordinary or built.overridden or platform.baseline_has_own_options):
        return Inspected()
    wheels = [build.path / name for name in built.wheels]
    problems = _metadata(wheels, inputs.is_pypi) if is_ordinary else []
    for wheel in wheels[:1]:
        # Some runners have no decoder for their own code. The audit step then runs on another.
        if find_spec("iced_x86" if platform.arch == "x86_64" else "capstone"):
            problems += _audit(inputs, wheel, built, is_ordinary)
        # A repair can hide DLLs from a Windows package, which only the merge puts right.
        if not problems and platform.os != "windows" and not inputs.is_pinned:
            source, work, scratch = inputs.adviser.value.source, context.work, context.scratch
            options = verify_step.private(inputs.options.value, source, work, scratch)
            problems += first.problems(wheel, options, platform.name, work, scratch)
            if problems and built.overridden:
                problems.append(notes.overridden_hint(build.step.variant, built.overridden))
    if problems:
        subject = "the project's ordinary wheel" if is_ordinary else "the baseline's wheel"
        raise GateError(f"{subject} cannot be published: " + "\n  ".join(problems))
    return Inspected()


def _metadata(wheels: list[Path], is_pypi: bool) -> list[str]:
    """What the index would refuse. The gate judges the size, and a version that lacks its tag."""
    problems = []
    for refusal in pypi.refusals(wheels, 1 << 30, is_pypi):
        if refusal.endswith(pypi.LOCAL_VERSION):
            log.warning("%s", refusal)
        else:
            problems.append(refusal)
    if problems and is_pypi and not pypi.refusals(wheels, 1 << 30, False):
        problems.append("For an index other than PyPI, set `ci.index` or WHEELSET_INDEX.")
    return problems


def _audit(inputs: Inputs, wheel: Path, built: Built, is_ordinary: bool) -> list[str]:
    from wheelset.steps.audit import standalone

    platform, adviser = inputs.platform, inputs.adviser.value
    # What sets the baseline apart from the ordinary wheel may put the latter's faults right.
    has_own_options = is_ordinary and platform.baseline_has_own_options
    giving_way = {DEFAULT_CPU, *(flag.replace(" ", "") for flag in inputs.override_flags)}
    has_other_flags = built.is_native or any(
        {flag, flag.replace(" ", "")} & giving_way for flag in built.kept_flags
    )
    exemptions = [*inputs.exemptions, *[_ANY_INSTRUCTION] * (has_own_options or has_other_flags)]
    audit = standalone.audit(wheel, platform.ordinary.level, exemptions, adviser.catalogue)
    if has_own_options:
        tags = [finding for finding in audit.findings if finding.kind == "tag"]
        audit = replace(audit, findings=tags, hints=[])
    return adviser.advised(audit, wheel, lambda file: (file, built.kept_flags)).failures
