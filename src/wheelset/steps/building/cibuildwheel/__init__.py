"""The portable builder: one run of cibuildwheel for each variant.

A variant is the files that differ from the baseline, so GPU backends are built in the same image
as the CPU levels. That also makes auditwheel's tag true of every file in the release.
"""

import copy
import json
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan
from wheelset.shipped.builder import container
from wheelset.shipped.loader import cpu
from wheelset.steps.building import options, toolchain
from wheelset.steps.building.cibuildwheel import engines, running, tools
from wheelset.steps.building.cibuildwheel.invocation import Invocation
from wheelset.steps.building.cibuildwheel.own import OwnSettings
from wheelset.steps.building.host_builder import HostBuilder
from wheelset.steps.building.options import Outcome
from wheelset.system import files, process
from wheelset.system.errors import UsageError
from wheelset.workspace.context import Context
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.state import Workspace


def preflight(workspace: Workspace) -> None:
    """Raise with every reason why cibuildwheel could not start on this machine."""
    own, problems = OwnSettings.of(workspace), []
    for platform in workspace.plan.platforms.values():
        if platform.os == "linux" and sys.platform == "win32":
            problems.append(
                f"merging {platform.name} wheels takes patchelf, which does not run on Windows; "
                "release them in WSL, or with the generated workflow"
            )
        elif platform.os == "linux":
            try:
                for identifier in platform.identifiers:
                    engines.working(own.choice("container-engine", "linux", identifier))
            except UsageError as error:
                problems.append(str(error))
        elif platform.os != cpu.system():
            problems.append(
                f"cibuildwheel builds {platform.name} only on {platform.os}. To cross-compile it "
                f"here, use the host builder: {engines.HOST_BUILDER}"
            )
    if problems:
        raise UsageError("\n".join(dict.fromkeys(problems)))


@dataclass(frozen=True)
class Cibuildwheel:
    own: OwnSettings
    version: str
    images: list[str]
    """What identifies them. They stand for all the files from outside the project."""
    tests_baseline: bool
    """verify tests the merged wheels. In another's job, the tests that it ran before stay too."""

    @classmethod
    def of(cls, workspace: Workspace, platform: PlatformPlan) -> "Cibuildwheel":
        own = OwnSettings.of(workspace)
        images = engines.image_identities(own) if platform.os == "linux" else []
        return cls(own, metadata.version("cibuildwheel"), images, workspace.plan.scope.use == "job")

    def build(self, recipe: Recipe, context: Context, out: Path, sdist: Path | None) -> Outcome:
        """Write a repaired wheel for each Python into `out`."""
        work = context.work

        def attempt() -> tuple[process.Result, list[container.Finding]]:
            invocation = Invocation(recipe, copy.deepcopy(self.own), work, only_first=bool(sdist))
            command, variables = invocation.prepare(context.scratch, self.tests_baseline)
            result = running.run(recipe.source, work, command, variables, out, sdist)
            reports = (line.partition(container.MARK)[2] for line in result.output.splitlines())
            return result, [json.loads(report) for report in reports if report]

        with work.locked("compiler", quiet=True):
            result, findings = attempt()
            if findings and tools.fetch(recipe, findings[-1]["missing"]):
                result, findings = attempt()
        if not result.returncode:
            versions = {role: v for finding in findings for role, v in finding["versions"].items()}
            versions["cibuildwheel"] = self.version
            overridden = options.forced_switches(result.output)
            built = Built(list(files.listing(out)), versions, overridden=overridden)
            # A container has only its image to read from. What other builds read is not known.
            return Outcome(built, result.output, [] if recipe.platform.os == "linux" else None)

        files.empty_directory(out)
        if recipe.may_be_pure and "a pure Python wheel was generated" in result.output:
            return HostBuilder.of(recipe).build(recipe, context, out, sdist)  # it fits any system
        if findings and (missing := findings[-1]["missing"]):
            needs = " and ".join(f"{name} ({detail})" for name, detail in missing.items())
            reason = (
                f"the {recipe.variant.backend} backend needs {needs} where cibuildwheel builds; "
                "install it with `before-all`, or name an image that has it"
            )
            if not recipe.is_optional:
                raise UsageError(reason)
            return Outcome(Built(left_out=reason))
        if findings and (error := findings[-1]["unsupported"]):
            return Outcome(Built(left_out=toolchain.unbuildable(recipe, error)))
        raise running.failure(result)
