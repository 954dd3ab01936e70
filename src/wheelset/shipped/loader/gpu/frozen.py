"""A frozen app imports this before all else, so that the loader may start it as its child.

It is to the loader what `multiprocessing.freeze_support()` is to multiprocessing.
"""

import os

from . import JOB


def _bundle() -> None:
    """Never called. Freezers follow import statements, and so take the check and the probes."""
    from ..project import check  # type: ignore[import-untyped, import-not-found, unused-ignore]  # noqa: F401
    from .apis import cuda, metal, opencl, rocm, vulkan  # noqa: F401


if JOB in os.environ:
    from .child import serve

    serve()
