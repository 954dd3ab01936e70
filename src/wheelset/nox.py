"""Nox sessions from the plan: one per step, and `release` for all of them.

Put this in `noxfile.py`::

    import wheelset.nox

    wheelset.nox.register()
"""

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import nox

from wheelset import cli, console, release, runner
from wheelset.errors import UsageError, WheelsetError


def register(project: str | os.PathLike[str] = ".", *, before: Sequence[str] = ()) -> None:
    """Add the sessions for `project`, a folder relative to the calling noxfile.

    `dist/` is made beside the noxfile. `release` also runs the sessions named in `before`.
    """
    home = Path(inspect.currentframe().f_back.f_globals["__file__"]).resolve().parent  # type: ignore[union-attr]
    try:
        workspace = release.prepare(home / project, home)
    except UsageError as error:
        # The noxfile's other sessions must keep working.
        _session("release", "Report what is wrong with the config.", partial(_raise, error))
        return

    def set_up() -> None:
        from wheelset import setup

        setup.install(workspace)

    _session("setup", "Install the compilers and emulators that the release uses.", set_up)
    _session("preflight", "Check that the builds can start.", partial(release.preflight, workspace))
    for step in workspace.plan.steps.values():
        summary = f"{step.kind.capitalize()} {step.variant} {step.platform}".replace("  ", " ")
        needs = step.needs or ["preflight"]
        # Builds take turns at the compiler cache, and each uses every core by itself.
        parallel = step.kind in ("merge", "audit", "verify")
        action = partial(runner.run_step, workspace, step)
        _session(step.name, f"{summary.strip()}.", action, needs, parallel)
    _session("release", "Build, merge, audit, verify and gate.", lambda: None, ["gate", *before])


def _session(
    name: str,
    summary: str,
    action: Callable[[], object],
    requires: Sequence[str] = (),
    parallel: bool = False,
) -> None:
    def run(session: nox.Session) -> None:
        console.start()
        try:
            action()
        except (WheelsetError, OSError) as error:
            # Nox would go on to the next build, and exit with 1 whatever the cause.
            raise SystemExit(cli.report(error)) from None

    run.__doc__ = summary
    nox.session(
        name=name,
        venv_backend="none",
        default=False,
        requires=requires,
        allow_parallel=parallel,
    )(run)


def _raise(error: WheelsetError) -> None:
    raise error
