"""The step that verifies one backend on a GPU runner. The gate joins its result."""

import time
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from wheelset.formats.results.verify import Verified
from wheelset.planning.plan import Step
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.verify import step as verify
from wheelset.system.errors import GateError
from wheelset.workspace.state import Workspace


def inputs(workspace: Workspace, step: Step) -> object:
    """A runner of the project's own may keep its files between jobs, so this never repeats."""
    return time.time_ns()


def execute(workspace: Workspace, step: Step, out: Path) -> Verified:
    target, plan = api_of(step.variant), workspace.plan
    platforms = {step.platform: structs.replace(plan.platforms[step.platform], targets=(target,))}
    narrowed = replace(workspace, plan=structs.replace(plan, platforms=platforms))
    verified = verify.execute(narrowed, step, out)
    for verdict in verified.wheels:
        cells = [cell for cell in verdict.cells if cell.target == target]
        if not verified.failures and not any(c.status == "passed" and c.hardware for c in cells):
            why = "; ".join(dict.fromkeys(cell.reason for cell in cells))
            raise GateError(f"{verdict.wheel}: {step.variant} did not run on a GPU here: {why}")
    return verified
