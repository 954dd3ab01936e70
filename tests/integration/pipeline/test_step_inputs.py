"""Which steps a change of the config runs again."""

import pytest

from support import projects, user
from wheelset.pipeline import release
from wheelset.steps.audit import step as audit
from wheelset.steps.building import step as build
from wheelset.steps.merge import step as merge
from wheelset.workspace import context

pytestmark = [pytest.mark.compiler, user.needs_linux, user.needs_x86]

LEVELS = 'cpu = ["x86-64-v2", "x86-64-v3"]\n'


def keys(root, config):
    workspace = release.prepare(projects.make(root, config=config))
    modules = {"build": build, "merge": merge, "audit": audit}
    return {
        step.variant or step.kind: context.key(modules[step.kind].inputs(workspace, step))
        for step in workspace.plan.steps.values()
        if step.kind in modules
    }


@pytest.mark.parametrize(
    ("config", "again"),
    [
        (f'{LEVELS}test = "true"\ntargets = ["native"]\ntimeout = 5\nsize-limit = 7', ""),
        (f'{LEVELS}tolerance = {{ "*" = 0.1 }}', "merge"),
        (f'{LEVELS}exempt = [{{ file = "*", reason = "why" }}]', "audit"),
        (f'{LEVELS}variants.x86-64-v3.flags = ["-DA"]', "x86-64-v3 merge audit"),
        (f"{LEVELS}fp-contract = true", "ordinary x86-64 x86-64-v2 x86-64-v3 merge audit"),
        (f'{LEVELS}environment.A = "1"', "ordinary x86-64 x86-64-v2 x86-64-v3 merge audit"),
        ('cpu = ["x86-64-v3"]', "merge audit"),
    ],
)
def test_a_setting_changes_the_keys_of_the_steps_that_read_it(tmp_path, config, again):
    before, after = keys(tmp_path, LEVELS), keys(tmp_path, config)
    assert [name for name in after if after[name] != before[name]] == again.split()
