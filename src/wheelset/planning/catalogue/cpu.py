"""Catalogue entries for CPU features and levels."""

from collections.abc import Sequence
from typing import Annotated, Literal

from wheelset.planning.validation import Model, doc
from wheelset.system.architectures import Arch

Compiler = Literal["gnu", "apple", "msvc"]


class Feature(Model, frozen=True, kw_only=True, omit_defaults=True):
    """One CPU feature: how to detect it, and which instructions it permits."""

    cpuid: Annotated[
        tuple[int, int, Literal["eax", "ebx", "ecx", "edx"], int] | None,
        doc("Leaf, subleaf, register and bit."),
    ] = None
    state: Annotated[int, doc("XCR0 bits that the OS must have enabled.")] = 0
    hwcap: Annotated[tuple[int, int] | None, doc("Auxiliary vector entry and bit (Linux).")] = None
    sysctl: Annotated[str | None, doc("The name on macOS.")] = None
    windows: Annotated[int | None, doc("The argument of `IsProcessorFeaturePresent`.")] = None
    decoder: Annotated[tuple[str, ...], doc("The disassembler's instruction sets.")] = ()
    rust: Annotated[str | None, doc("rustc's name for it, if that is another; empty for none.")] = (
        None
    )
    enables: Annotated[tuple[str, ...], doc("Features that a compiler turns on with it.")] = ()


class Level(Model, frozen=True, kw_only=True):
    """A set of CPU features that a variant is built for."""

    arch: Annotated[Arch, doc("The architecture.")]
    base: Annotated[str | None, doc("The level whose features this one needs too.")] = None
    features: Annotated[tuple[str, ...], doc("The features that it adds to its base.")] = ()
    flags: Annotated[
        dict[Compiler, tuple[str, ...]],
        doc("Compiler flags, for `gnu` (GCC, Clang), `msvc`, and `apple` (default: `gnu`'s)."),
    ]
    default: Annotated[bool, doc("Whether it is built when `cpu` is not set.")] = False
    aliases: Annotated[tuple[str, ...], doc("Other names for it.")] = ()

    def flags_for(self, compiler: Compiler) -> tuple[str, ...] | None:
        """None if that family of compilers cannot build it."""
        return self.flags.get(compiler, self.flags.get("gnu") if compiler == "apple" else None)

    def flags_with(self, features: Sequence[str]) -> dict[Compiler, tuple[str, ...]]:
        """Its flags with more features. MSVC has no flag for one, and allows every intrinsic."""
        suffix = "".join(f"+{name}" for name in features)
        result = dict(self.flags)
        for compiler in result.keys() - {"msvc"}:
            if self.arch == "x86_64":
                result[compiler] += tuple(f"-m{name}" for name in features)
            else:
                result[compiler] = tuple(
                    flag + suffix * flag.startswith("-march=") for flag in result[compiler]
                )
        return result
