"""Raising the baseline of a project whose code needs x86-64-v2 whatever its flags.

A project that hard-codes `-mavx` may also use SSE4 in assembly or intrinsics, which no flag takes
out. Its x86-64 build would only crash on the CPUs that it is for, so those get an ImportError.
Anything higher shuts out CPUs that are still in use, and is for the project to set in `baseline`.
"""

from collections.abc import Sequence

from wheelset.formats import binaries, wheels
from wheelset.formats.decoders import isa
from wheelset.formats.results.build import Built
from wheelset.planning.catalogue import Catalogue
from wheelset.steps.merge import differences
from wheelset.steps.merge.builds import Build

_LEVEL = "x86-64-v2"


def reason_to_drop(catalogue: Catalogue, builds: Sequence[Build], built: Built) -> str | None:
    """Why the first build, whose result is `built`, cannot be the baseline, if it cannot."""
    flags = [flag for flag in (*built.overridden, *built.kept_flags) if flag.startswith("-m")]
    if not flags or [b.variant.level for b in builds[1:2]] != [_LEVEL]:
        return None
    used, first = set[str](), builds[0]
    for name, binary in (first.binaries | first.programs).items():
        if binary.arch == "x86_64" and not differences.matches(name, wheels.VENDORED):
            content = first.paths[name].read_bytes()
            for code in binaries.code(first.paths[name], binary):
                for _, offset, size in code.sections:
                    if _tests_cpu(text := content[offset : offset + size]):
                        return None
                    used.update((isa.load(binary.arch).sweep(text) or ((), True))[0])
    known = catalogue.features["x86_64"]
    needed = [n for n in catalogue.level_features(_LEVEL) if used.intersection(known[n].decoder)]
    if not needed or used.difference(*(known[name].decoder for name in needed)):
        return None
    return (
        f"the project sets {' '.join(flags)}, and its code uses {', '.join(needed)} at every "
        f"level; so the baseline is {_LEVEL}, and older CPUs get an ImportError"
    )


def _tests_cpu(code: bytes) -> bool:
    from iced_x86 import Decoder, Mnemonic

    return b"\x0f\xa2" in code and any(
        each.mnemonic == Mnemonic.CPUID for each in Decoder(64, code)
    )
