"""The `[tool.wheelset.ci]` table."""

from typing import Annotated, Literal

from wheelset.planning.validation import Model, doc

Builder = Literal["host", "cibuildwheel"]
Names = tuple[str, ...]


class CI(Model, frozen=True, kw_only=True):
    """The generated GitHub Actions workflow."""

    platforms: Annotated[
        Names, doc("The platforms that it releases. Default: all, or with `host`, Linux x86-64.")
    ] = ()
    builder: Annotated[
        Builder, doc("`cibuildwheel` on each platform's runner, or `host` on one Linux runner.")
    ] = "cibuildwheel"
    index: Annotated[str, doc("Where it publishes: `pypi`, `testpypi` or an upload URL.")] = "pypi"
    requirement: Annotated[
        str | None, doc("What its jobs `pip install` to get wheelset. Default: this version.")
    ] = None
    gpu_runners: Annotated[
        dict[str, str], doc("For each backend, the label of a Linux runner with such a GPU.")
    ] = {}
    environment: Annotated[str, doc("The GitHub environment of the trusted publisher.")] = "pypi"
