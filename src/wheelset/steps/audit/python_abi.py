"""What a wheel's Python and ABI tags promise, checked against its extension modules."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from functools import cache

from packaging.tags import Tag

from wheelset.formats.binaries import Binary
from wheelset.steps.audit.rules import Problem, listed
from wheelset.steps.audit.tags import Promise

C_API = ("Py", "_Py")
"""How the names of Python's C API start."""

_SUFFIX = re.compile(r"\.(?:cpython-|cp)(3\d+[a-z]*)(?:-([\w-]+))?\.(?:so|pyd)")
_PYPY_SUFFIX = re.compile(r"\.(pypy\d+)-(pp\d+)-[\w-]+\.(?:so|pyd)")
_PYTHON_DLL = re.compile(r"python(3\d+t?)\.dll")
_SYSTEMS = {"elf": "linux", "macho": "darwin", "pe": "win"}


def module_name(path: str, binary: Binary) -> str | None:
    """The path of an extension module without its suffix; None for any other binary."""
    directory, name = posixpath.split(path)
    stem = name.partition(".")[0]
    own = posixpath.basename(directory) if stem == "__init__" else stem
    is_module = own in binary.module_inits and name.endswith((".so", ".pyd"))
    return posixpath.join(directory, stem) if is_module else None


def suffixes(
    promise: Promise, binaries: Mapping[str, Binary], files: Set[str]
) -> Iterator[tuple[str, Problem]]:
    """Each module that a Python which installs the wheel will not find. Paths are original ones."""
    modules = defaultdict(list)
    for path, binary in binaries.items():
        if name := module_name(path, binary):
            modules[name].append(path)
    for name, paths in modules.items():
        for tag in sorted(promise.tags, key=str):
            if not any(_is_found(path.removeprefix(name), tag, promise) for path in paths):
                message = (
                    f"has the suffix {paths[0].removeprefix(name)}, so not every Python that the "
                    f"tag {tag} admits can import it"
                )
                reason = "a Python module stands in for it" if f"{name}.py" in files else None
                if len(paths) > 1:
                    reason = "the wheel has this module for several Pythons"
                yield paths[0], Problem("module-suffix", message, reason)
                break


def _is_found(suffix: str, tag: Tag, promise: Promise) -> bool:
    if not suffix.endswith(".pyd" if promise.format == "pe" else ".so"):
        return False
    if match := _PYPY_SUFFIX.fullmatch(suffix):
        return tag.abi == f"{match[1]}_{match[2]}"
    if not (match := _SUFFIX.fullmatch(suffix)):
        # Other interpreters have suffixes of their own; Windows has none for the stable ABI.
        return not tag.interpreter.startswith(("cp", "py")) or suffix in (
            ".so",
            ".pyd",
            ".abi3.so",
            ".abi3t.so",
        )
    if f"cp{match[1]}" != (tag.interpreter if tag.abi == "none" else tag.abi):
        return False
    if not (triple := match[2]) or promise.format is None or "ios" in tag.platform:
        return True
    if promise.format == "pe":
        return triple == tag.platform
    same_arch = promise.format == "macho" or all(arch in triple for arch in promise.arches)
    return _SYSTEMS[promise.format] in triple and same_arch


def check(promise: Promise, path: str, binary: Binary, imports: Set[str]) -> Iterator[Problem]:
    """`imports` has the C API names that the binary takes from the interpreter."""
    if _SUFFIX.search(path) or _PYPY_SUFFIX.search(path):
        return  # only the Python that it was built for imports it
    stable = [tag for tag in promise.tags if tag.abi.startswith("abi3")]
    if module_name(path, binary):
        stable += [tag for tag in promise.tags if (tag.interpreter[:2], tag.abi) == ("py", "none")]
    abis = {tag.interpreter if tag.abi == "none" else tag.abi for tag in promise.tags}
    for library in binary.needed:
        match = _PYTHON_DLL.fullmatch(library.lower())
        if match and (stable or module_name(path, binary)) and abis != {f"cp{match[1]}"}:
            message = f"needs {library}, but the wheel's tag admits other Pythons"
            yield Problem("stable-abi", message)
    if not stable or not imports:
        return
    added = _stable_abi()
    if outside := sorted(imports - added.keys()):
        message = (
            f"uses {listed(outside)}, outside the stable ABI that the tag {stable[0].abi} needs"
        )
        yield Problem(
            "stable-abi", f"{message}; define Py_LIMITED_API, or tag the wheel for one Python"
        )
    minors = [int(tag.interpreter[3:]) for tag in stable if tag.interpreter[3:].isdigit()]
    oldest = (3, min(minors)) if minors else max(added.values())
    if later := sorted(
        (n for n in imports & added.keys() if added[n] > oldest),
        key=added.__getitem__,
        reverse=True,
    ):
        yield Problem(
            "stable-abi",
            f"uses {listed(later)}, in the stable ABI only since Python 3.{added[later[0]][1]}, "
            f"but the wheel's tag says 3.{oldest[1]}; set Py_LIMITED_API to the tag's version, "
            "or raise the tag",
        )


@cache
def _stable_abi() -> dict[str, tuple[int, int]]:
    """The version of Python in which each name joined it."""
    import abi3info  # type: ignore[import-untyped]

    entries = [(s.name, f.added) for s, f in abi3info.FUNCTIONS.items()]
    entries += [(s.name, d.added) for s, d in abi3info.DATAS.items()]
    return {name: (added.major, added.minor) for name, added in entries}
