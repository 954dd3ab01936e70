"""The verify step of a release."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from wheelset.formats import wheels
from wheelset.formats.results.build import Merged
from wheelset.formats.results.verify import Verified
from wheelset.planning.plan import Step
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.verify import foreign, hiding, runtimes
from wheelset.steps.verify.options import Options
from wheelset.system import environments, files, host
from wheelset.workspace import context as contexts
from wheelset.workspace.context import Context
from wheelset.workspace.source import Source
from wheelset.workspace.state import Workspace
from wheelset.workspace.work import Work


@dataclass(frozen=True)
class Inputs:
    options: Options
    """With the project's own check, which `private` replaces."""
    arch: str
    source: Source
    contents: str
    """A hash of every file, and of the check. The tests may read any, and no build reads these."""
    machine: str
    """A hash of what decides which targets run here, and how."""


def private(options: Options, source: Source, work: Work, scratch: Path) -> Options:
    """The options that keep the check and the tests away from the real project."""
    # pytest looks upwards for its settings, and would take the real project for its rootdir.
    files.write(work.own / "pytest.ini", b"[pytest]\n")
    check = options.check
    if check and check.is_relative_to(source.root):
        source.copy_to(scratch / "source")
        copy = Path(source.root_in(scratch / "source"), check.relative_to(source.root))
        check = copy if copy.is_file() else check  # git may ignore it
    return replace(options, check=check, copy_project=source.copy_to)


def options(workspace: Workspace, step: Step) -> Options:
    project, config = workspace.project, workspace.project.config
    platform = workspace.plan.platforms[step.platform]
    return Options(
        catalogue=project.catalogue,
        targets=platform.targets,
        timeout=config.timeout,
        check=project.root / config.check if config.check else None,
        tolerance=config.tolerance,
        skip_imports=(*config.skip_imports, *config.allow_missing),
        test=config.test,
        requires=config.test_requires,
        try_without_device=step.kind == "verify",
        min_speedup=config.min_speedup,
    )


def inputs(workspace: Workspace, step: Step) -> Inputs:
    project, platform = workspace.project, workspace.plan.platforms[step.platform]
    own = options(workspace, step)
    machine = [
        sorted(host.cpu_features(project.catalogue.features)),
        [runtimes.survey(), foreign.survey()],
        ascii(sorted(environments.without_noise().items())),
        _gpus(platform.backends),
    ]
    contents = files.digest([workspace.source.digest, own.settings.check])
    return Inputs(own, platform.arch, workspace.source, contents, contexts.key(machine))


def _gpus(backends: Iterable[str]) -> object:
    """What changes when a GPU target may have come or gone."""
    from wheelset.shipped.loader.gpu import probe

    apis = sorted(set(map(api_of, backends)))
    return apis and ascii(probe.state(apis))


def execute(inputs: Inputs, context: Context) -> Verified:
    from wheelset.steps.verify import matrix, standalone, targets
    from wheelset.steps.verify.wheel_set import WheelSet

    work, scratch, (merge,) = context.work, context.scratch, context.needs
    options = private(inputs.options, inputs.source, work, scratch)
    targets.refuse_unknown_models(options.catalogue, options.targets, inputs.arch)
    verdicts = []
    built_in = [work.source_copy, work.objects, work.requirements]
    with work.locked("compiler", quiet=True), hiding.moved_away(built_in, work.own / "hidden"):
        for family in merge.result(Merged).families:
            wheel_set, abi = WheelSet.read(merge.path / family.core), wheels.abi(family.core)
            environment = work.own / "environments" / f"{context.step.name}-{abi}"
            check = options.check or standalone.stored_check(wheel_set, scratch)
            ordinary = merge.path / family.ordinary if family.ordinary else None
            own = replace(options, check=check, hidden=built_in, ordinary=ordinary)
            verdicts.append(matrix.verify(wheel_set, own, environment, scratch / abi))
    return Verified(verdicts)
