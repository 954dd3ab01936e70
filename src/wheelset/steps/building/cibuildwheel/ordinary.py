"""The step for wheels that get no variants. cibuildwheel builds and tests them as it always has."""

from importlib import metadata
from pathlib import Path

from wheelset.formats import wheels
from wheelset.formats.results.build import Built
from wheelset.planning import identifiers
from wheelset.planning.plan import Step
from wheelset.steps.building import options
from wheelset.steps.building.cibuildwheel import engines, running, selection
from wheelset.steps.building.cibuildwheel.own import OwnSettings
from wheelset.system import files
from wheelset.workspace.state import Workspace


def inputs(workspace: Workspace, step: Step) -> object:
    own, planned = OwnSettings.of(workspace), workspace.plan.ordinary[step.name]
    return [
        workspace.source.digest,
        planned,
        ascii(own.table),
        options.relevant_environment(workspace.source),
        metadata.version("cibuildwheel"),
        engines.image_identities(own) if identifiers.system(planned.tag) == "linux" else None,
    ]


def execute(workspace: Workspace, step: Step, out: Path) -> Built:
    own, planned = OwnSettings.of(workspace), workspace.plan.ordinary[step.name]
    command, variables = selection.command(own, planned.identifiers)
    variables["SOURCE_DATE_EPOCH"] = str(wheels.source_date())
    first = planned.identifiers[0]
    if identifiers.system(planned.tag) == "linux" and not own.choice(
        "container-engine", "linux", first
    ):
        variables["CIBW_CONTAINER_ENGINE"] = engines.working("")
    with workspace.locked("compiler", quiet=True):
        config = own.write(workspace.scratch(step.name))
        result = running.run(workspace, [*command, config], variables, out)
    if result.returncode:
        raise running.failure(result)
    return Built(list(files.listing(out)), {"cibuildwheel": metadata.version("cibuildwheel")})
