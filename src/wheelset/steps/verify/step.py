"""The verify step of a release."""

from pathlib import Path

import msgspec

from wheelset.formats import wheels
from wheelset.formats.results.build import Merged
from wheelset.formats.results.verify import Verified
from wheelset.planning.plan import Step
from wheelset.shipped.loader import cpu
from wheelset.steps.verify import foreign, runtimes
from wheelset.system import files
from wheelset.workspace.state import Workspace


def inputs(workspace: Workspace, step: Step) -> object:
    project = workspace.project
    check = project.config.check and (project.root / project.config.check).read_bytes()
    rules = msgspec.to_builtins(project.catalogue.features).get(cpu.architecture(), {})
    return {
        # The tests may read any file, and the check may import what lies beside it.
        "source": [workspace.source.digest, check],
        "config": project.config,
        "catalogue": project.catalogue,
        "targets": workspace.plan.platforms[step.platform].targets,
        "cpu": cpu.probe(rules),
        "runtimes": [runtimes.survey(), foreign.survey()],
        "gpus": _gpus(workspace, step),
    }


def _gpus(workspace: Workspace, step: Step) -> object:
    """What changes when a GPU target may have come or gone."""
    from wheelset.shipped.loader.gpu import drivers, rules

    apis = sorted(set(map(rules.api_of, workspace.plan.platforms[step.platform].backends)))
    return apis and ascii([drivers.find(apis), drivers.hardware(), drivers.variables()])


def execute(workspace: Workspace, step: Step, out: Path) -> Verified:
    from wheelset.steps.verify import matrix, targets
    from wheelset.steps.verify.options import Options
    from wheelset.steps.verify.subject import Subject

    config, platform = workspace.project.config, workspace.plan.platforms[step.platform]
    scratch = workspace.scratch(step.name)
    # pytest looks upwards for its settings, and would take the real project for its own folder.
    files.write(workspace.work / "pytest.ini", b"[pytest]\n")
    check = None
    if config.check:
        check = workspace.source.copy_to(scratch / "source") / config.check
        if not check.is_file():  # git ignores it, or it lies outside the source
            check = workspace.project.root / config.check
    options = Options(
        catalogue=workspace.project.catalogue,
        targets=platform.targets,
        timeout=config.timeout,
        check=check,
        tolerance=config.tolerance,
        test=config.test,
        copy_project=workspace.source.copy_to,
        requires=config.test_requires,
    )
    targets.refuse_unknown_models(options.catalogue, options.targets, platform.arch)
    merge = f"merge-{step.platform}"
    verdicts = []
    for family in workspace.result(merge, Merged).families:
        subject = Subject.read(workspace.folder(merge) / family.core)
        abi = wheels.abi(family.core)
        environment = workspace.work / "environments" / f"{step.name}-{abi}"
        verdicts.append(matrix.verify(subject, options, environment, scratch / abi))
    return Verified(verdicts)
