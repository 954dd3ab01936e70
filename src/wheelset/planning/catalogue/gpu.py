"""Catalogue entries for GPU backends."""

from collections.abc import Iterator
from importlib import import_module
from typing import Annotated, Literal

from msgspec import Meta

from wheelset.planning.catalogue.platforms import System
from wheelset.planning.validation import Model, doc, unknown
from wheelset.shipped.loader.gpu.api_table import APIS, api_of

Install = Literal["always", "auto", "extra"]
Version = Annotated[str, Meta(pattern=r"^[0-9]+(\.[0-9]+){0,2}$")]
Limit = Annotated[str, Meta(pattern=r"^\w+(\[[0-2]\])?$")]
Architecture = Annotated[
    str, Meta(pattern=r"^((sm|compute)_[0-9]{2,3}[af]?|gfx[0-9a-z-]+(:[a-z]+[+-])*|any)$")
]


class Requirements(Model, frozen=True, kw_only=True, omit_defaults=True):
    """What a device must offer before a backend is used on it."""

    driver: Annotated[
        Version | None, doc("The lowest CUDA or HIP version that the driver must support.")
    ] = None
    toolkit: Annotated[
        Version | None,
        doc("The CUDA version of the PTX, if above `driver`. A device with no cubin needs it."),
    ] = None
    api: Annotated[Version | None, doc("The device's lowest Vulkan, OpenCL or Metal version.")] = (
        None
    )
    architectures: Annotated[
        tuple[Architecture, ...],
        doc(
            "Built code: `sm_80` (cubin), `compute_80` (PTX) or `gfx1030`; `any` for kernels that "
            "are compiled at run time."
        ),
    ] = ()
    features: Annotated[tuple[str, ...], doc("Device features, by the API's names.")] = ()
    extensions: Annotated[tuple[str, ...], doc("Device extensions.")] = ()
    subgroup_sizes: Annotated[tuple[int, ...], doc("The subgroup sizes that work.")] = ()
    limits: Annotated[
        dict[Limit, int], doc("The lowest value of each device limit; `name[0]` is one dimension.")
    ] = {}
    memory: Annotated[int, doc("The least device memory, in MiB.")] = 0

    def problems(self, backend: str) -> Iterator[str]:
        """What the backend's probe never reports, and so no device could ever offer."""
        api = api_of(backend)
        if api not in APIS:
            yield f"a backend's name must be one of {', '.join(APIS)}, alone or before a '-'"
            return
        vendor_keys = ("driver", "toolkit", "architectures")
        for key in ("api", "extensions") if APIS[api].has_architectures else vendor_keys:
            if getattr(self, key):
                yield f"`{key}` has no meaning for {api}"
        if "any" in self.architectures and self.architectures[1:]:
            yield "`any` must be the only one of `architectures`"
        if not (self.features or self.limits):
            return
        probe = import_module(f"wheelset.shipped.loader.gpu.apis.{api}")  # slow, and seldom needed
        features, limits = getattr(probe, "FEATURES", None), probe.LIMITS
        for name in self.features:
            if features is not None and name not in features:
                yield unknown("feature", name, features)
        for name in self.limits:
            if name.partition("[")[0] not in limits:
                yield unknown("limit", name, limits)


class Backend(Model, frozen=True, kw_only=True):
    """A GPU API that a wheel can be built for."""

    systems: Annotated[tuple[System, ...], doc("Where it exists.")]
    install: Annotated[Install, doc("When pip installs its wheel.")]
    tools: Annotated[tuple[str, ...], doc("Programs that its build needs.")] = ()
    system_libraries: Annotated[
        tuple[str, ...], doc("Libraries that the user's driver provides; never bundled.")
    ] = ()
    environment: Annotated[
        dict[str, str],
        doc(
            "Build environment; `{cmake_architectures}` and `{torch_architectures}` are filled in."
        ),
    ] = {}
    defines: Annotated[dict[str, str], doc("CMake options, filled in likewise.")] = {}
    requires: Annotated[Requirements, doc("Default requirements.")] = Requirements()
