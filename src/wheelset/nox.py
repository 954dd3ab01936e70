"""Nox sessions from the plan: one per step, `release` for all of them, and those that CI adds.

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

from wheelset.ci import jobs, sessions
from wheelset.cli import main as cli
from wheelset.pipeline import provision, pythons, release, runner
from wheelset.planning.plan import Step
from wheelset.system import console
from wheelset.system.errors import UsageError, WheelsetError
from wheelset.workspace.state import Workspace


def register(
    project: str | os.PathLike[str] = ".", *, prefix: str = "", before: Sequence[str] = ()
) -> None:
    """Add the sessions for `project`, a directory relative to the calling noxfile.

    `dist/` is made beside the noxfile. `release` also runs the sessions named in `before`.
    `prefix` goes before each session's name, for a noxfile that has a `release` of its own.
    """
    home = Path(inspect.currentframe().f_back.f_globals["__file__"]).resolve().parent  # type: ignore[union-attr]
    try:
        workspace = release.prepare(home / project, home)
    except UsageError as error:
        # The noxfile's other sessions must keep working.
        for name in ("setup", "plan", "workflow", "job", "release"):
            _session(prefix, name, "Report what is wrong with the config.", partial(_raise, error))
        return
    _register_release(workspace, prefix, before)
    _register_for_ci(workspace, prefix)


def _register_release(workspace: Workspace, prefix: str, before: Sequence[str]) -> None:
    add = partial(_session, prefix)

    def set_up(_: object) -> None:
        provision.install(workspace)
        provision.for_publishing()

    def show_plan(options: Sequence[str]) -> None:
        _command("plan", str(workspace.project.root), *options)

    def run_step(step: Step) -> None:
        for each in release.each_python(workspace):
            runner.run_step(each, step)

    add("setup", "Install the compilers and emulators that the release uses.", set_up)
    add("plan", "Show what a release would build and test.", show_plan)
    add("preflight", "Check that the builds can start.", _call(release.preflight, workspace))
    for step in workspace.plan.steps.values():
        summary = f"{step.kind.capitalize()} {step.variant} {step.platform}".replace("  ", " ")
        part = jobs.part(workspace.plan, step) if step.kind in ("build", "inspect") else None
        add(
            step.name,
            f"{summary.strip()}.",
            _call(run_step, step),
            requires=[prefix + name for name in step.needs or ["preflight"]],
            # Builds take turns at the compiler cache, and each uses every core by itself.
            parallel=step.kind in ("merge", "audit", "verify"),
            tags=[f"{prefix}build-{step.platform}-{part}"] if part else [],
        )
    add(
        "release",
        "Build, merge, audit, verify and gate.",
        lambda _: None,
        [f"{prefix}gate", *before],
    )


def _register_for_ci(workspace: Workspace, prefix: str) -> None:
    add = partial(_session, prefix)

    def publish(options: Sequence[str]) -> None:
        origin = [
            f"--commit={workspace.source.commit or ''}",
            f"--tag={sessions.pushed_tag() or ''}",
        ]
        _command("publish", str(workspace.dist), *origin, *options)

    def workflow(options: Sequence[str]) -> None:
        _command("ci", str(workspace.project.root), *options)

    add("publish", "Upload dist/. Takes the options of `wheelset publish`.", publish)
    add("workflow", "Write the release workflow, or `-- --check` it.", workflow)
    add("pythons", "Fetch the Pythons for verify.", _call(pythons.fetch_for_wheels, workspace))
    add("summary", "Show the report as Markdown.", _call(sessions.show_report, workspace))
    job = partial(sessions.run_job, workspace.project.root, workspace.home)
    add("job", "Run one job of the workflow, or one of its steps: `-- NAME`.", job)


def _session(
    prefix: str,
    name: str,
    summary: str,
    action: Callable[[Sequence[str]], object],
    requires: Sequence[str] = (),
    parallel: bool = False,
    tags: Sequence[str] = (),
) -> None:
    """`action` gets the words after `--`."""

    def run(session: nox.Session) -> None:
        console.start()
        try:
            action(session.posargs)
        except cli.REPORTED as error:
            sessions.show_failure(name, error)
            # Nox would go on to the next build, and exit with 1 whatever the cause.
            raise SystemExit(cli.report(error)) from None

    run.__doc__ = summary
    nox.session(
        name=prefix + name,
        venv_backend="none",
        default=False,
        requires=requires,
        allow_parallel=parallel,
        tags=tags,
    )(run)


def _call(function: Callable[..., object], *arguments: object) -> Callable[[object], object]:
    """An action that takes no options."""
    return lambda _: function(*arguments)


def _command(*words: str) -> None:
    arguments = cli.make_parser(words[:1]).parse_args(words)
    arguments.run(arguments)


def _raise(error: WheelsetError, _: object) -> None:
    raise error
