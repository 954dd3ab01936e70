"""The verify step of a release."""

import os
import re
from dataclasses import replace
from pathlib import Path

import msgspec

from wheelset.formats import wheels
from wheelset.formats.results.build import Merged
from wheelset.formats.results.verify import Verified
from wheelset.planning.plan import Step
from wheelset.shipped.loader import cpu
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.verify import build_dirs, foreign, runtimes
from wheelset.system import files
from wheelset.workspace.state import Workspace

# A test may read any variable. Only those that differ from one shell or CI job to the next, and
# describe no more than that, are left out of the step's inputs.
_NOISE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|STY|WINDOWID|\w*SESSION\w*|PYTEST_CURRENT_TEST|NOX_\w+"
    r"|(TERM|ITERM|TMUX|SSH|GPG|VSCODE|KITTY|KONSOLE|GNOME_TERMINAL|GITHUB|RUNNER|ACTIONS)(_\w+)?"
)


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
        "environment": ascii(
            sorted(kv for kv in os.environ.items() if not _NOISE.fullmatch(kv[0]))
        ),
        "gpus": _gpus(workspace, step),
    }


def _gpus(workspace: Workspace, step: Step) -> object:
    """What changes when a GPU target may have come or gone."""
    from wheelset.shipped.loader.gpu import drivers

    apis = sorted(set(map(api_of, workspace.plan.platforms[step.platform].backends)))
    return apis and ascii([drivers.find(apis), drivers.hardware(), drivers.variables()])


def private_check(workspace: Workspace, scratch: Path) -> Path | None:
    """Keep the check and the tests away from the real project. Returns the check to run."""
    # pytest looks upwards for its settings, and would take the real project for its rootdir.
    files.write(workspace.work / "pytest.ini", b"[pytest]\n")
    if not (name := workspace.project.config.check):
        return None
    check = workspace.source.copy_to(scratch / "source") / name
    # git may ignore it, or it may lie outside the source.
    return check if check.is_file() else workspace.project.root / name


def execute(workspace: Workspace, step: Step, out: Path) -> Verified:
    from wheelset.steps.verify import matrix, standalone, targets
    from wheelset.steps.verify.options import Options
    from wheelset.steps.verify.wheel_set import WheelSet

    config, platform = workspace.project.config, workspace.plan.platforms[step.platform]
    catalogue, scratch = workspace.project.catalogue, workspace.scratch(step.name)
    targets.refuse_unknown_models(catalogue, platform.targets, platform.arch)
    check = private_check(workspace, scratch)
    (merge,) = step.needs
    verdicts = []
    built_in = [workspace.source_copy, workspace.work / "objects", workspace.work / "requirements"]
    with (
        workspace.locked("compiler", quiet=True),
        build_dirs.moved_away(built_in, workspace.work / "hidden") as hidden,
    ):
        options = Options(
            catalogue=catalogue,
            targets=platform.targets,
            timeout=config.timeout,
            check=check,
            tolerance=config.tolerance,
            skip_imports=config.skip_imports,
            test=config.test,
            copy_project=workspace.source.copy_to,
            requires=config.test_requires,
            min_speedup=config.min_speedup,
            hidden=hidden,
        )
        for family in workspace.result(merge, Merged).families:
            wheel_set = WheelSet.read(workspace.folder(merge) / family.core)
            abi = wheels.abi(family.core)
            environment = workspace.work / "environments" / f"{step.name}-{abi}"
            own = replace(options, check=check or standalone.stored_check(wheel_set, scratch))
            verdicts.append(matrix.verify(wheel_set, own, environment, scratch / abi))
    return Verified(verdicts)
