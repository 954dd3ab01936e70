"""PEP 825 variant wheels: the core again, labelled with the cards that one CUDA backend runs on.

A label only adds that backend to the core's requirements. CPU levels need no label, as every core
holds them all, and installers cannot detect other GPUs. A machine that matches no label gets the
plain wheel.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from variantlib import api  # type: ignore[import-untyped]
from variantlib.models.variant_info import ProviderInfo, VariantInfo  # type: ignore[import-untyped]
from variantlib.variants_json import VariantsJson  # type: ignore[import-untyped]

from wheelset.formats import metadata, requirements, wheels
from wheelset.formats.names import Distribution
from wheelset.planning.catalogue.gpu import Requirements
from wheelset.planning.plan import BackendPlan, Offer
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.system import files

DIRECTORY = "variants"

# uv accepts the format that variantlib writes only under this name.
_SCHEMA = "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json"
_PROVIDERS = VariantInfo(
    namespace_priorities=["nvidia"],
    providers={
        "nvidia": ProviderInfo(
            requires=["nvidia-variant-provider"],
            plugin_api="nvidia_variant_provider.plugin:NvidiaVariantPlugin",
        )
    },
)
_OLDEST_DRIVER = "11.0"
_NEWEST_GENERATION = 20


def write(
    out: Path,
    core: Distribution,
    planned: Mapping[str, BackendPlan],
    offers: Mapping[str, Offer],
    cores: Mapping[Path, Sequence[str]],
    scratch: Path,
) -> list[str]:
    """Label each of `cores` for each of its backends that can be. Returns the paths in `out`."""
    index, written = VariantsJson(_PROVIDERS), []
    for wheel, backends in cores.items():
        for name in backends:
            backend = planned[name]
            if api_of(name) != "cuda" or backend.install != "auto":
                continue
            properties = [api.VariantProperty("nvidia", *p) for p in _properties(backend.requires)]
            variant = api.VariantDescription(properties, label=name.replace("-", "_"))
            index.variants[variant.label] = variant

            written.append(f"{DIRECTORY}/{wheel.stem}-{variant.label}.whl")
            described = _for_uv(api.make_variant_dist_info(variant, _PROVIDERS))
            needed = requirements.of_backend(core, name, offers[name])
            _repack(wheel, out / written[-1], described, needed, scratch)
    if written:
        written.append(f"{DIRECTORY}/{core.identifier}-{core.version}-variants.json")
        files.write(out / written[-1], _for_uv(index.to_str()))
    return written


def _repack(wheel: Path, target: Path, described: bytes, needed: str, scratch: Path) -> None:
    with wheels.open_wheel(wheel) as archive:
        info = wheels.dist_info(archive)
    paths = wheels.unpack(wheel, files.empty_directory(scratch / "core"))
    original = paths[f"{info}/METADATA"].read_bytes()
    changed = {
        f"{info}/METADATA": metadata.extended(original, [f"Requires-Dist: {needed}"]),
        f"{info}/variant.json": described,
    }
    target.parent.mkdir(exist_ok=True)
    wheels.pack(target, {**paths, **changed})


def _properties(requires: Requirements) -> list[tuple[str, str]]:
    """A machine matches if it has one of the values of each feature."""
    driver = ".".join((requires.driver or _OLDEST_DRIVER).split(".")[:2])
    chips = {chip for code in requires.architectures for chip in _chips(code)}
    return [("cuda_version_lower_bound", driver), *(("sm_arch", chip) for chip in sorted(chips))]


def _chips(code: str) -> Iterator[str]:
    """The provider names only a card's own generation, so PTX must list every later one."""
    kind, _, suffixed = code.partition("_")
    number = suffixed.rstrip("af")
    yield f"{number}_real"
    if kind == "compute" and number == suffixed:
        for generation in range(int(number) // 10 + 1, _NEWEST_GENERATION + 1):
            yield f"{generation}0_virtual"


def _for_uv(document: str) -> bytes:
    return files.to_json(json.loads(document) | {"$schema": _SCHEMA})
