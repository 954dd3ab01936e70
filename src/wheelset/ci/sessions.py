"""What the workflow's jobs do besides the plan's steps. Each is a nox session."""

import logging
import os
import re
from pathlib import Path

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from wheelset.formats import release_json
from wheelset.formats.results.build import Merged
from wheelset.planning.plan import Plan, Step
from wheelset.system import files, host, process
from wheelset.system.errors import GateError, UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

_IMPLEMENTATIONS = {"cp": "cpython", "pp": "pypy"}


def part(made: Plan, step: Step) -> str:
    """The job of a build step. All CPU levels share one, and so a compiler cache."""
    return made.platforms[step.platform].variants[step.variant].backend or "cpu"


def install_pythons(workspace: Workspace) -> None:
    """Fetch, with uv, each Python that this platform's merged wheels need and PATH lacks."""
    from uv import find_uv_bin

    from wheelset.steps.verify import runtimes
    from wheelset.steps.verify.wheel_set import Wheel

    platform = workspace.plan.platforms.get(host.platform())
    if platform is None:
        return
    merge = f"merge-{platform.name}"
    places = {
        "UV_PYTHON_INSTALL_DIR": str(host.tools_folder() / "interpreters"),
        "UV_PYTHON_BIN_DIR": str(host.tools_folder() / "bin"),
    }
    for family in workspace.result(merge, Merged).families:
        wheel = Wheel.read(workspace.folder(merge) / family.core)
        try:
            runtimes.find(wheel, workspace.scratch("pythons"))
        except runtimes.Unavailable:
            tag = min(wheel.tags, key=str)
            version = f"3.{tag.interpreter[3:]}{'+freethreaded' * tag.abi.endswith('t')}"
            # In full, because on Windows for Arm uv would rather take an x64 Python.
            implementation = _IMPLEMENTATIONS.get(tag.interpreter[:2], tag.interpreter)
            request = f"{implementation}-{version}-{platform.os}-{platform.arch}"
            command = [find_uv_bin(), "python", "install", "--no-config", "--no-registry", request]
            result = process.run(command, env=os.environ | places, check=False)
            # If it failed, verify reports the wheel as untested.
            log.info("%s: %s", request, result.tail(1) if result.returncode else "ready")


def verify_on_gpu(workspace: Workspace, backend: str) -> None:
    """Verify one backend on this machine's GPU, and keep the result for `join`."""
    from wheelset.steps.verify import step
    from wheelset.system import console

    name, here = f"gpu-{backend}", host.platform()
    platform = workspace.plan.platforms.get(here)
    if platform is None or backend not in platform.backends:
        raise UsageError(f"the release has no {backend} wheel for this machine ({here})")
    workspace.intact(f"merge-{here}")
    entries = workspace.project.catalogue.targets
    targets = tuple(target for target, entry in entries.items() if entry.backend == backend)
    platforms = {here: replace(platform, targets=(backend,) if backend in targets else targets)}
    narrowed = Workspace(
        workspace.project, replace(workspace.plan, platforms=platforms), workspace.home
    )
    out = files.empty_folder(workspace.folder(name))
    with workspace.locked(f"verify-{here}"), console.step(name, workspace.log(name)):
        files.empty_folder(workspace.scratch(f"verify-{here}"))
        verified = step.execute(narrowed, workspace.plan.steps[f"verify-{here}"], out)
    for verdict in verified.wheels:
        cells = [cell for cell in verdict.cells if cell.target in targets]
        if not verified.failures and not any(c.status == "passed" and c.hardware for c in cells):
            why = "; ".join(cell.reason for cell in cells)
            raise GateError(f"{verdict.wheel}: {backend} did not run on a GPU here: {why}")
    files.write(_gpu_result(workspace, backend), files.to_json(verified))
    if verified.failures:
        raise GateError("\n  ".join([f"{name} failed:", *verified.failures]))


def join(workspace: Workspace) -> None:
    """Add each GPU runner's result to the release."""
    from wheelset.steps import gate

    results = [_gpu_result(workspace, name) for name in workspace.project.config.ci.gpu_runners]
    if missing := [path.stem for path in results if not path.is_file()]:
        raise GateError(f"the result of {' and '.join(missing)} is missing")
    gate.join(workspace, results)


def _gpu_result(workspace: Workspace, backend: str) -> Path:
    return workspace.folder(f"gpu-{backend}") / f"gpu-{backend}.json"


def require_own_release(workspace: Workspace) -> None:
    """`dist/` must come from this commit and, where a tag started the run, have its version."""
    release, commit = release_json.read(workspace.dist), workspace.source.commit
    if release.commit != commit:
        raise GateError(f"{workspace.dist} is from commit {release.commit}, not {commit}")
    if os.environ.get("GITHUB_REF_TYPE") == "tag":
        tag = os.environ.get("GITHUB_REF_NAME", "")
        try:
            agrees = Version(tag) == Version(release.version)
        except InvalidVersion:
            return
        if not agrees:
            raise GateError(f"the tag is {tag}, but the wheels have version {release.version}")


def show_report(workspace: Workspace) -> None:
    """Make the latest report, of a pass or of a failure, the job's summary."""
    pages = [folder / "summary.md" for folder in (workspace.dist, workspace.work / "failed")]
    if written := [page for page in pages if page.is_file()]:
        report = max(written, key=lambda page: page.stat().st_mtime_ns).read_text(encoding="utf-8")
        if not _add_to_summary(report):
            print(report)


def show_failure(session: str, error: Exception) -> None:
    """Put an error in the job's summary, as text whatever it holds."""
    message = f"{session}: {error}"
    fence = "`" * (max(map(len, re.findall("`+", message)), default=0) + 3)
    _add_to_summary(f"### Failed\n\n{fence}text\n{message}\n{fence}\n")


def _add_to_summary(markdown: str) -> bool:
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if path:
        with open(path, "a", encoding="utf-8", errors="replace") as summary:
            summary.write(f"{markdown}\n")
    return bool(path)
