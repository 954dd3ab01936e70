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

from wheelset import cli, console, release, runner
from wheelset.errors import UsageError, WheelsetError
from wheelset.workflow import sessions
from wheelset.workspace import Workspace


def register(project: str | os.PathLike[str] = ".", *, before: Sequence[str] = ()) -> None:
    """Add the sessions for `project`, a folder relative to the calling noxfile.

    `dist/` is made beside the noxfile. `release` also runs the sessions named in `before`.
    """
    home = Path(inspect.currentframe().f_back.f_globals["__file__"]).resolve().parent  # type: ignore[union-attr]
    try:
        workspace = release.prepare(home / project, home)
    except UsageError as error:
        # The noxfile's other sessions must keep working.
        for name in ("setup", "plan", "workflow", "release"):
            _session(name, "Report what is wrong with the config.", partial(_raise, error))
        return
    _register_release(workspace, before)
    _register_for_ci(workspace)


def _register_release(workspace: Workspace, before: Sequence[str]) -> None:
    def set_up(_: object) -> None:
        from wheelset import setup

        setup.install(workspace)

    def show_plan(_: object) -> None:
        options = [f"--platform={name}" for name in workspace.plan.platforms]
        builder = next(iter(workspace.plan.platforms.values())).builder
        _command("plan", str(workspace.project.root), f"--builder={builder}", *options)

    _session("setup", "Install the compilers and emulators that the release uses.", set_up)
    _session("plan", "Show what a release would build and test.", show_plan)
    _session("preflight", "Check that the builds can start.", _call(release.preflight, workspace))
    for step in workspace.plan.steps.values():
        summary = f"{step.kind.capitalize()} {step.variant} {step.platform}".replace("  ", " ")
        part = sessions.part(workspace.plan, step) if step.kind == "build" else None
        _session(
            step.name,
            f"{summary.strip()}.",
            _call(runner.run_step, workspace, step),
            requires=step.needs or ["preflight"],
            # Builds take turns at the compiler cache, and each uses every core by itself.
            parallel=step.kind in ("merge", "audit", "verify"),
            tags=[f"build-{step.platform}-{part}"] if part else [],
        )
    _session("release", "Build, merge, audit, verify and gate.", lambda _: None, ["gate", *before])


def _register_for_ci(workspace: Workspace) -> None:
    def publish(options: Sequence[str]) -> None:
        sessions.require_own_release(workspace)
        _command("publish", str(workspace.dist), *options)

    def workflow(options: Sequence[str]) -> None:
        _command("ci", str(workspace.project.root), *options)

    _session("publish", "Upload dist/. Takes the options of `wheelset publish`.", publish)
    _session("workflow", "Write the release workflow, or `-- --check` it.", workflow)
    _session("pythons", "Fetch the Pythons for verify.", _call(sessions.install_pythons, workspace))
    _session("summary", "Show the report as Markdown.", _call(sessions.show_report, workspace))
    backends = workspace.project.config.ci.gpu_runners
    for backend in backends:
        action = _call(sessions.verify_on_gpu, workspace, backend)
        _session(f"gpu-{backend}", f"Verify {backend} on this machine's GPU.", action)
    if backends:
        _session("join", "Add the GPU runners' results to dist/.", _call(sessions.join, workspace))


def _session(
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
        except (WheelsetError, OSError) as error:
            sessions.show_failure(name, error)
            # Nox would go on to the next build, and exit with 1 whatever the cause.
            raise SystemExit(cli.report(error)) from None

    run.__doc__ = summary
    nox.session(
        name=name,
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
