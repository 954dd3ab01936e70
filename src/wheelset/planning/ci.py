"""The `[tool.wheelset.ci]` table."""

from typing import Annotated, Literal

from msgspec import Meta

from wheelset.planning.validation import Model, doc

Builder = Literal["host", "cibuildwheel"]
Names = tuple[str, ...]
Scalar = str | bool | int
WorkflowStep = dict[str, Scalar | dict[str, Scalar]]


class ExtraSteps(Model, frozen=True, kw_only=True):
    """Steps of your own, with GitHub's keys. They run after the checkout, before the job's work."""

    build: Annotated[tuple[WorkflowStep, ...], doc("In each job that builds.")] = ()
    verify: Annotated[tuple[WorkflowStep, ...], doc("In each job that verifies.")] = ()
    gpu: Annotated[tuple[WorkflowStep, ...], doc("On each GPU runner.")] = ()


class CI(Model, frozen=True, kw_only=True):
    """The generated GitHub Actions workflow."""

    file: Annotated[
        str, Meta(pattern=r"^\w[\w.-]*\.ya?ml$"), doc("Its name in `.github/workflows`.")
    ] = "release.yml"
    tags: Annotated[
        Names, Meta(min_length=1), doc("The tags that publish, as GitHub's filter patterns.")
    ] = ("v[0-9]*", "[0-9]*")
    pull_requests: Annotated[
        Literal["small", "full", "none"],
        doc("What a pull request builds: each platform's oldest Python, all, or nothing."),
    ] = "small"
    platforms: Annotated[
        Names, doc("The platforms that it releases. Default: all, or with `host`, Linux x86-64.")
    ] = ()
    more_platforms: Annotated[
        tuple[Literal["android", "ios", "pyodide"], ...],
        doc("Other platforms of cibuildwheel's, which get their ordinary wheels."),
    ] = ()
    builder: Annotated[
        Builder, doc("`cibuildwheel` on each platform's runner, or `host` on one Linux runner.")
    ] = "cibuildwheel"
    requirement: Annotated[
        str | None,
        doc("What its jobs `pip install` to get wheelset. Default: the source of this install."),
    ] = None
    gpu_runners: Annotated[
        dict[str, str],
        doc(
            "The label of a runner with a GPU, for each backend or each wheel of a split one. "
            "The runner is Linux x86-64, unless the key is PLATFORM/NAME."
        ),
    ] = {}
    accept_sde_licence: Annotated[
        bool,
        doc(
            "Accept Intel's licence for its Software Development Emulator. The jobs then fetch it, "
            "and ship the AVX-512, VNNI, BF16 and AMX levels on Linux and Windows."
        ),
    ] = False
    steps: Annotated[ExtraSteps, doc("Steps of your own.")] = ExtraSteps()
    index: Annotated[str, doc("Where it publishes: `pypi`, `testpypi` or an upload URL.")] = "pypi"
    simple_url: Annotated[
        str | None, doc("Where that index lists its files. Default: its `simple/`.")
    ] = None
    token_secret: Annotated[
        Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None,
        doc("The name of the secret that holds the index's token. Default: trusted publishing."),
    ] = None
    environment: Annotated[str, doc("The GitHub environment that publishes.")] = "pypi"
    github_release: Annotated[bool, doc("Attach the files to a GitHub release of the tag.")] = True
