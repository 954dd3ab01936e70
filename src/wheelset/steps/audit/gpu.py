"""Checking a backend's requirements against the GPU code that its wheel really has."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from wheelset.formats.binaries import Binary
from wheelset.formats.manifest import Variant
from wheelset.formats.results.audit import Finding
from wheelset.formats.wheels import VENDORED
from wheelset.planning.catalogue.gpu import Requirements
from wheelset.shipped.loader.gpu.api_table import APIS, api_of
from wheelset.shipped.loader.gpu.rules import runs, version
from wheelset.steps.audit import device_code
from wheelset.steps.audit.device_code import DeviceCode
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.rules import exempting
from wheelset.system import files

_SOURCES = ("*.cu", "*.cuh", "*.hip")
_RUNTIMES = {
    "cuda": re.compile(r"(?:lib)?(?:cudart|cublas|cublasLt)(?:64_|(?:-\w+)?\.so\.)(\d\d)"),
    "rocm": re.compile(r"(?:lib)?amdhip64(?:_|(?:-\w+)?\.so\.)(\d+)"),
}
_NVCC_RELEASE = re.compile(r"release (\d+)\.")
# For each minor version of SPIR-V, the first Vulkan that reads it.
_VULKAN_FOR_SPIRV = ("1.0", "1.1", "1.1", "1.1", "1.2", "1.2", "1.3")
_CUDA_MINUS_PTX = 4
"""PTX 8.x came with CUDA 12.x, and 9.x with 13.x."""
_SKIPPED_PTX = ((8, 6), (8, 7), (8, 8))
"""CUDA 12.5 and 12.6 share PTX 8.5, so these came one release later than their number says."""

_TIER = "it is a kernel tier, which the package uses only where it can run"
_EMBEDDED = "the library chooses among its embedded shaders at run time"
_NO_CONFIG = "it may be a kernel tier; only the release's own audit knows the tiers"

_Problem = tuple[str, str, str | None]
"""A file, a message, and the reason if it does not fail the audit."""


@dataclass(frozen=True)
class GpuVerdict:
    findings: list[Finding] = field(default_factory=list)
    code: dict[str, list[str]] = field(default_factory=dict)
    missing_tiers: dict[str, list[str]] = field(default_factory=dict)


class Kernels:
    """Collects the GPU code of one backend's wheel."""

    def __init__(self, backend: str, policy: Policy) -> None:
        self._name, self._policy = backend, policy
        self._tiers = (policy.tiers or {}).get(backend, {})
        self._found: dict[str, DeviceCode] = {}

    def add(self, file: str, copy: Path) -> None:
        self._found[file] = device_code.find(copy)

    def judge(self, binaries: Mapping[str, Binary]) -> GpuVerdict:
        verdict, manifest = GpuVerdict(), self._policy.manifest
        if manifest:
            for backend in manifest.backends:
                if backend.name == self._name:
                    for variant in backend.variants:
                        self._judge(variant, backend.requires, binaries, verdict)
        return verdict

    def _judge(
        self, variant: Variant, requires: Requirements, found: Mapping[str, Binary], out: GpuVerdict
    ) -> None:
        stored, api = variant.layer.files, api_of(self._name)
        code = {name: self._found[file] for name, file in stored.items() if file in self._found}
        own = {name: each for name, each in code.items() if not files.matches(name, VENDORED)}
        linked = [n for file in stored.values() if file in found for n in found[file].needed]
        toolchain = self._policy.toolchains.get(variant.name, {}).values()
        problems = [
            *(self._architectures(own, requires) if APIS[api].has_architectures else ()),
            *(self._shaders(own, requires) if api == "vulkan" else ()),
            *_ptx_versions(own, requires),
            *_runtime_version(api, linked, toolchain, requires),
        ]
        for name, message, reason in problems:
            out.findings.append(
                Finding(
                    kind="gpu",
                    file=stored.get(name, self._name),
                    variant=variant.name,
                    message=message,
                    exempt=reason or exempting(self._policy.exemptions, name, "gpu"),
                )
            )
        out.code[variant.name] = sorted({label for each in own.values() for label in _labels(each)})
        if missing := [
            tier
            for tier, glob in self._tiers.items()
            if not any(files.matches(name, [glob]) for name in code)
        ]:
            out.missing_tiers[variant.name] = missing

    def _optional(self, name: str) -> str | None:
        """Why a file may need more than the backend requires."""
        if self._policy.tiers is None:
            return _NO_CONFIG
        return _TIER if files.matches(name, self._tiers.values()) else None

    def _architectures(
        self, own: Mapping[str, DeviceCode], requires: Requirements
    ) -> Iterator[_Problem]:
        everything = {arch for each in own.values() for arch in each.architectures}
        if not requires.architectures:
            if everything and not any(arch.startswith("compute_") for arch in everything):
                chips = ", ".join(sorted(everything))
                message = f"has code only for {chips}; list that in `requires.architectures`"
                yield from ((n, message, self._optional(n)) for n in own if own[n].architectures)
        elif opaque := [name for name, each in own.items() if each.opaque]:
            yield opaque[0], "its targets were not checked", "the code bundle is compressed"
        elif not everything:
            compiled_later = any(files.matches(name, _SOURCES) for name in own)
            reason = "its kernels are source, compiled at run time" if compiled_later else None
            yield "", f"holds no code for {', '.join(requires.architectures)}", reason
        elif lack := _lack(everything, requires):
            yield "", lack, None
        else:
            # A library or fat binary must serve every device by itself. Lone cubins go together.
            for name, each in own.items():
                holds_several = each.architectures and not each.whole_file
                if holds_several and (lack := _lack(each.architectures, requires)):
                    yield name, lack, self._optional(name)
                elif gap := _gap(each, requires):
                    yield name, gap, self._optional(name)

    def _shaders(self, own: Mapping[str, DeviceCode], requires: Requirements) -> Iterator[_Problem]:
        declared, api = {*requires.features, *requires.extensions}, version(requires.api or "1.0")
        for name, each in own.items():
            rules = [_capabilities().get(str(number)) for number in sorted(each.capabilities)]
            needs = [
                " or ".join(rule["feature"].split())
                for rule in filter(None, rules)
                if declared.isdisjoint(rule["feature"].split())
                and api < version(rule.get("core", "99"))
            ]
            vulkan = _VULKAN_FOR_SPIRV[min(each.spirv[1], len(_VULKAN_FOR_SPIRV) - 1)]
            if api < version(vulkan):
                needs.append(f"Vulkan {vulkan}")
            if needs:
                message = (
                    f"needs {', '.join(dict.fromkeys(needs))}, which `requires` does not ask for"
                )
                yield name, message, self._optional(name) if each.whole_file else _EMBEDDED


def _lack(built: set[str], requires: Requirements) -> str | None:
    missing = [arch for arch in requires.architectures if not any(_serves(b, arch) for b in built)]
    if not missing:
        return None
    return (
        f"has no code for {', '.join(missing)}, which `requires.architectures` lists; "
        f"it was built for {', '.join(sorted(built))}"
    )


def _gap(code: DeviceCode, requires: Requirements) -> str | None:
    """Each source file has a fat binary, and the driver looks for its kernels only there."""
    lacks = [(unit, lack) for unit in code.units if (lack := _lack(unit.architectures, requires))]
    if not lacks:
        return None
    unit, lack = lacks[0]
    kernel = f", with the kernel {unit.kernel}," if unit.kernel else ""
    share = f"{len(lacks)} of its {len(code.units)} fat binaries"
    return f"lacks an architecture in {share}: one{kernel} {lack}"


def _serves(built: str, required: str) -> bool:
    """Whether `built` runs on every chip that the loader lets in for `required`."""
    if built == required or required.startswith("gfx"):
        return built == required or (built.startswith("gfx") and runs(built, required))
    kind, _, number = required.partition("_")
    if not built.startswith(kind):
        return False
    chip = int(number.rstrip("af"))
    later = [] if chip == 90 else [chip + 1]  # Hopper is the one family with a single member
    chips = [f"sm_{n}" for n in (chip, *later, chip + 100)]
    return all(runs(built, each) for each in chips if runs(required, each))


def _ptx_versions(own: Mapping[str, DeviceCode], requires: Requirements) -> Iterator[_Problem]:
    """A driver cannot compile PTX from a toolkit that is newer than itself."""
    name, each = max(own.items(), key=lambda item: item[1].ptx, default=("", DeviceCode()))
    if any(each.ptx) and any(arch.startswith("compute_") for arch in requires.architectures):
        toolkit = f"{each.ptx[0] + _CUDA_MINUS_PTX}.{each.ptx[1] + (each.ptx in _SKIPPED_PTX)}"
        if max(version(requires.driver), version(requires.toolkit)) < version(toolkit):
            yield name, f'has PTX of CUDA {toolkit}; set `requires.toolkit = "{toolkit}"`', None


def _runtime_version(
    api: str, linked: Iterable[str], toolchain: Iterable[str], requires: Requirements
) -> Iterator[_Problem]:
    """Code runs on any driver of its runtime's major version, and on no older one."""
    if api not in _RUNTIMES:
        return
    found = [*map(_RUNTIMES[api].match, linked), *map(_NVCC_RELEASE.search, toolchain)]
    major = max((int(match[1]) for match in found if match), default=0)
    # HIP's runtime is the user's own, and the dynamic linker refuses another major version.
    if (requires.driver or api == "cuda") and version(requires.driver) < [major, 0, 0]:
        given = requires.driver or "not set"
        yield "", f"was built with version {major} of {api}, but `requires.driver` is {given}", None


def _labels(code: DeviceCode) -> Iterator[str]:
    yield from code.architectures
    if any(code.spirv):
        yield "SPIR-V {}.{}".format(*code.spirv)
    known = (_capabilities().get(str(number)) for number in code.capabilities)
    yield from (rule["name"] for rule in known if rule)


@cache
def _capabilities() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("spirv.toml").read_text())
