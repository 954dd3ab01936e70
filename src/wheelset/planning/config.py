"""The `[tool.wheelset]` table. Each setting's type, default and description stand here only."""

from typing import Annotated

from msgspec import Meta

from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.planning.catalogue.gpu import Install, Requirements
from wheelset.planning.catalogue.presets import Defines, Mebibytes
from wheelset.planning.ci import CI
from wheelset.planning.ci import Builder as Builder
from wheelset.planning.validation import Model, doc

Names = tuple[str, ...]


class BuildOptions(Model, frozen=True, kw_only=True):
    """Options for a build. Those of a level or backend are laid over the project's."""

    flags: Annotated[Names, doc("More C and C++ compiler flags.")] = ()
    defines: Annotated[Defines, doc("CMake or Meson options, passed as `-DNAME=VALUE`.")] = {}
    environment: Annotated[dict[str, str], doc("Environment variables.")] = {}
    config_settings: Annotated[
        dict[str, str | Names], doc("PEP 517 settings for the build backend.")
    ] = {}


class BackendOptions(BuildOptions, frozen=True, kw_only=True):
    """Options for one GPU backend's build and wheel."""

    dependencies: Annotated[Names, doc("What the backend's wheel depends on.")] = ()
    system_libraries: Annotated[
        Names, doc("Globs of libraries that users install themselves, so they are not bundled.")
    ] = ()
    install: Annotated[
        Install | None,
        doc(
            "`always`: with the core. `auto`: by the `auto` extra, where it can run. "
            "`extra`: only by name. Default: `auto` for CUDA and ROCm, unless it is the one wheel "
            "of a `gpu-only` package; otherwise `always`."
        ),
    ] = None
    cpu: Annotated[
        Names,
        doc("CPU levels to build it at, if its library holds the CPU code too. Default: baseline."),
    ] = ()
    optional: Annotated[bool, doc("Leave it out, and say so, where its toolchain is missing.")] = (
        False
    )
    requires: Annotated[
        Requirements, doc("What a device must offer; each key replaces the catalogue's.")
    ] = Requirements()
    architecture_size: Annotated[
        Mebibytes | None,
        doc(
            "The MiB that each of `requires.architectures` adds to the wheel, over all its "
            "variants. If together they pass `size-limit`, they are split over several wheels."
        ),
    ] = None
    tiers: Annotated[
        dict[str, str],
        doc(
            "Kernels that the package picks by itself, as name = glob of the built files. "
            "They may need more than `requires`, and the report lists those not built."
        ),
    ] = {}


class Exemption(Model, frozen=True, kw_only=True):
    """Code that the audit lets pass because it checks the CPU by itself."""

    file: Annotated[str, doc("A glob of the binary's path or name.")]
    symbols: Annotated[Names, doc("Globs of symbols. Default: the whole file.")] = ()
    reason: Annotated[str, Meta(min_length=1), doc("Why it is safe; shown in the report.")]


class Config(BuildOptions, frozen=True, kw_only=True):
    """What to build, and how to test it."""

    preset: Annotated[str, doc("The kind of project: `flags`, `ggml` or `torch`.")] = "flags"
    cpu: Annotated[
        Names,
        doc(
            "CPU levels; `default` stands for the catalogue's defaults. The baseline is always "
            "built, and an architecture with no level here gets its defaults."
        ),
    ] = ("default",)
    baseline: Annotated[
        str | Names,
        doc(
            "The lowest CPU level, or one for each architecture. On an older CPU the import "
            "raises `ImportError`. Default: every CPU of the architecture."
        ),
    ] = ()
    gpu: Annotated[
        Names, doc("GPU backends. Each is built on every platform that has its toolchain.")
    ] = ()
    gpu_only: Annotated[
        bool,
        doc(
            "The package needs a backend. Nothing is built for the CPU, `check` judges by itself, "
            "and without a usable GPU the import raises `ImportError`."
        ),
    ] = False
    drop_gpu: Annotated[
        Names, doc("Backends that the ordinary build has, and that the release may go without.")
    ] = ()
    platforms: Annotated[Names, doc("Platforms to build here. Default: this machine's.")] = ()
    builder: Annotated[
        Builder, doc("`host` uses this machine's compilers; `cibuildwheel` makes portable wheels.")
    ] = "host"
    package: Annotated[
        str | None, doc("The import name that gets `_wheelset`. Default: found in the wheel.")
    ] = None
    source_root: Annotated[
        str, doc("The directory that holds all the source, if the build reads above the project.")
    ] = "."
    include: Annotated[Names, doc("Globs of files that git ignores and the build needs.")] = ()
    sdist: Annotated[bool, doc("Release an sdist, once a wheel has been built from it.")] = True
    size_limit: Annotated[
        int, Meta(gt=0), doc("The largest file that the index takes, in MiB.")
    ] = 100
    override_flags: Annotated[
        Names, doc("The project's own flags that give way to each level, as `-march=native` does.")
    ] = ()
    fp_contract: Annotated[
        bool | None,
        doc(
            "Let a level round differently from the ordinary wheel, which is faster: it may fuse "
            "`a * b + c`, and reorder `-ffast-math` sums. Default: only with the `ggml` preset."
        ),
    ] = None
    debug_info: Annotated[bool, doc("Keep debug information above the baseline too.")] = False
    same_layout: Annotated[
        Names,
        doc("Globs of headers whose types are the same at every level, though their text is not."),
    ] = ()
    stand_ins: Annotated[
        Names,
        doc("Levels whose builds run the baseline's programs and modules in place of their own."),
    ] = ()
    allow_missing: Annotated[
        Names, doc("Globs of optional extension modules, or their sources, that need not build.")
    ] = ()
    use_baseline: Annotated[
        Names,
        doc("Globs of files in the wheel whose baseline copy is right for every level."),
    ] = ()
    baseline_sources: Annotated[
        Names,
        doc(
            "Globs of source files, such as bindings, that every level compiles with the "
            "baseline's flags, and so only once. Without a `/`, a glob is of the file's name."
        ),
    ] = ()
    linked_only: Annotated[
        Names, doc("Globs of libraries in the wheel that no C code opens with `dlopen`.")
    ] = ()
    check: Annotated[
        str | None,
        doc(
            "A Python file. Its `check()` returns `{name: [numbers]}`; its optional `benchmark()` "
            "returns `{name: function}`. Without it, `verify` only imports the package."
        ),
    ] = None
    tolerance: Annotated[
        dict[str, Annotated[float, Meta(ge=0)]],
        doc(
            "The largest normalised mean squared error of the floats, per name or glob of "
            "`check`, else 1e-7. It also bounds each element. Other values must be equal."
        ),
    ] = {}
    test: Annotated[
        str | None, doc("The project's test command, run on each variant; may use `{project}`.")
    ] = None
    test_requires: Annotated[Names, doc("Packages that `check` and `test` need.")] = ()
    skip_imports: Annotated[
        Names, doc("Globs of extension modules that `verify` leaves to the package to import.")
    ] = ()
    targets: Annotated[Names, doc("Test targets. Default: all that fit the platform.")] = ()
    skip_targets: Annotated[Names, doc("Test targets to leave out.")] = ()
    timeout: Annotated[
        float, Meta(gt=0), doc("Seconds for one run of `check`; `test` gets ten times as long.")
    ] = 120
    allow_untested: Annotated[
        Names,
        doc(
            "Variants and CPU targets that need not have run before publishing. `PLATFORM/NAME` "
            "holds on one platform only, and `qemu:*` means every emulated CPU."
        ),
    ] = ()
    require_hardware: Annotated[
        Names,
        doc(
            "Backends that must have run on a real device before publishing, as NAME or "
            "PLATFORM/NAME. The workflow builds them only where `ci.gpu-runners` has a runner."
        ),
    ] = ()
    min_speedup: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        doc("Fail if a level's `benchmark()` gains less than this on the best level below."),
    ] = None
    exempt: Annotated[tuple[Exemption, ...], doc("Exemptions from the audit.")] = ()
    variants: Annotated[dict[str, BuildOptions], doc("Build options per CPU level.")] = {}
    backends: Annotated[dict[str, BackendOptions], doc("Options per GPU backend.")] = {}
    build_against: Annotated[
        Dependency, doc("A dependency whose libraries the binaries link to, such as torch.")
    ] = Dependency()
    ci: Annotated[CI, doc("The generated workflow.")] = CI()
    catalogue: Annotated[Catalogue, doc("The project's own catalogue entries.")] = Catalogue()
