"""Holding the loader's view of a CPU against that of cpufeature, which was written by others."""

from collections.abc import Mapping, Set

# The flags of cpufeature that together mean one of the catalogue's features.
_FLAGS = {
    "sse3": ["SSE3"],
    "ssse3": ["SSSE3"],
    "sse4.1": ["SSE4.1"],
    "sse4.2": ["SSE4.2"],
    "bmi": ["BMI1"],
    "bmi2": ["BMI2"],
    "avx": ["AVX", "OS_AVX"],
    "avx2": ["AVX2", "OS_AVX"],
    "fma": ["FMA3", "OS_AVX"],
    **{f"avx512{part}": [f"AVX512{part}", "OS_AVX512"] for part in ("f", "cd", "bw", "dq", "vl")},
}


def disputed(detected: Set[str], flags: Mapping[str, bool]) -> list[str]:
    """The features that only one of the two found."""
    return [
        feature
        for feature, names in _FLAGS.items()
        if all(name in flags for name in names)
        and all(flags[name] for name in names) != (feature in detected)
    ]
