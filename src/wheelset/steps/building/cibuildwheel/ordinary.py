"""The step for wheels that get no variants. cibuildwheel builds and tests them as it always has."""

import shlex
from dataclasses import dataclass
from importlib import metadata

from wheelset.formats import wheels
from wheelset.formats.results.build import Built
from wheelset.planning import identifiers
from wheelset.planning.config import BuildOptions
from wheelset.planning.plan import Ordinary, Step
from wheelset.steps.building import options
from wheelset.steps.building.cibuildwheel import engines, running, selection
from wheelset.steps.building.cibuildwheel.own import OwnSettings, add_environment
from wheelset.system import files
from wheelset.workspace.context import Context
from wheelset.workspace.source import Source
from wheelset.workspace.state import Workspace


@dataclass(frozen=True)
class Inputs:
    planned: Ordinary
    own: OwnSettings
    source: Source
    contents: str
    """A hash of every file, since the tests run too."""
    inherited: dict[str, str]
    version: str
    images: list[str]


def inputs(workspace: Workspace, step: Step) -> Inputs:
    own, planned = OwnSettings.of(workspace), workspace.plan.ordinary[step.name]
    return Inputs(
        planned,
        own,
        workspace.source,
        contents=workspace.source.digest,
        inherited=options.relevant_environment(),
        version=metadata.version("cibuildwheel"),
        images=engines.image_identities(own) if identifiers.system(planned.tag) == "linux" else [],
    )


def execute(inputs: Inputs, context: Context) -> Built:
    own, planned, out = inputs.own, inputs.planned, context.out
    command, variables = selection.command(own, planned.identifiers)
    variables["SOURCE_DATE_EPOCH"] = str(wheels.source_date())
    if added := _preset_environment(planned.options, own):
        add_environment(variables, identifiers.system(planned.tag), added)
    first = planned.identifiers[0]
    if identifiers.system(planned.tag) == "linux" and not own.choice(
        "container-engine", "linux", first
    ):
        variables["CIBW_CONTAINER_ENGINE"] = engines.working("")
    with context.work.locked("compiler", quiet=True):
        config = own.write(context.scratch)
        result = running.run(inputs.source, context.work, [*command, config], variables, out)
    if result.returncode:
        raise running.failure(result)
    return Built(list(files.listing(out)), {"cibuildwheel": inputs.version})


def _preset_environment(preset: BuildOptions, own: OwnSettings) -> dict[str, list[str]]:
    """The project's own settings win over the preset's."""
    added = {name: [value] for name, value in preset.environment.items() if not own.mentions(name)}
    defines = options.as_arguments(preset, "ON", "OFF")
    return added | ({"CMAKE_ARGS": [f"{shlex.join(defines)} ", ""]} if defines else {})
