"""Which AMD chips run which code."""

# The chips that run each of LLVM's generic AMD targets, by the start of their names.
_GENERIC = {
    "gfx9-generic": ("gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"),
    "gfx9-4-generic": ("gfx942", "gfx950"),
    "gfx10-1-generic": ("gfx101",),
    "gfx10-3-generic": ("gfx103",),
    "gfx11-generic": ("gfx110", "gfx115"),
    "gfx11-7-generic": ("gfx117",),
    "gfx12-generic": ("gfx120",),
    "gfx12-5-generic": ("gfx125",),
    "gfx13-generic": ("gfx13",),
}


def runs(code: str, chip: str) -> bool:
    (target, *modes), (name, *chip_modes) = code.split(":"), chip.split(":")
    covered = name == target or name.startswith(_GENERIC.get(target, ()))
    return covered and set(modes) <= set(chip_modes)
