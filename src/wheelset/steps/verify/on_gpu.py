"""The step that verifies one backend on a GPU runner. The gate joins its result."""

import time
from dataclasses import dataclass, replace

from wheelset.formats.results.verify import Verified
from wheelset.planning.plan import Step
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.verify import step as verify_step
from wheelset.system.errors import GateError
from wheelset.workspace.context import Context
from wheelset.workspace.state import Workspace


@dataclass(frozen=True)
class Inputs:
    verify: verify_step.Inputs
    """With the backend's API as the only target."""
    variants: tuple[str, ...]
    """Those of the step's backend, or of its one wheel of a split backend. One must pass."""
    time: int
    """A runner of the project's own may keep its files between jobs, and must test again."""


def inputs(workspace: Workspace, step: Step) -> Inputs:
    usual = verify_step.inputs(workspace, step)
    options = replace(usual.options, targets=(api_of(step.variant),))
    platform = workspace.plan.platforms[step.platform]
    wheels = [
        name for name, each in platform.backends.items() if step.variant in (name, each.group)
    ]
    variants = tuple(name for name, each in platform.variants.items() if each.backend in wheels)
    return Inputs(replace(usual, options=options), variants, time.time_ns())


def execute(inputs: Inputs, context: Context) -> Verified:
    step, (target,) = context.step, inputs.verify.options.targets
    verified = verify_step.execute(inputs.verify, context)
    for verdict in verified.wheels:
        own = [c for c in verdict.cells if c.target == target and c.variant in inputs.variants]
        if not verified.failures and not any(c.status == "passed" and c.hardware for c in own):
            why = "; ".join(dict.fromkeys(cell.reason for cell in own))
            raise GateError(f"{verdict.wheel}: {step.variant} did not run on a GPU here: {why}")
    return verified
