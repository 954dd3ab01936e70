"""What the loader adds to an import, and how quickly the command answers. Medians of 41 runs."""

import sys
import tempfile
from pathlib import Path

from measure import REPOSITORY, compare, in_turns, median, milliseconds_inside, row, usage

sys.path.insert(0, str(REPOSITORY / "tests"))

from support import projects, user

RUNS = 41
PEERS = {
    "cpufeature": "import cpufeature; cpufeature.CPUFeature",
    "archspec": "import archspec.cpu; archspec.cpu.host()",
}


def imports(scratch: Path) -> None:
    for style in ("extension", "ctypes-linked"):
        directory = projects.make(scratch / style, style, config="")
        merged = user.core_wheel(user.merge(directory))
        (ordinary,) = directory.glob(".nox/wheelset/steps/build-*-ordinary/*.whl")
        python = user.install(scratch / f"{style}-env", *PEERS)
        for name, wheel in (("merged", merged), ("ordinary", ordinary)):
            user.pip(python, "install", "--target", directory / name, wheel)
        codes = [
            *(
                f"sys.path.append({str(directory / n)!r}); import sample"
                for n in ("merged", "ordinary")
            ),
            *PEERS.values(),
        ]
        ours, plain, *theirs = milliseconds_inside(python, codes, RUNS)
        work = f"What the CPU choice adds to an import ({style})"
        detail = f"the whole import takes {ours:.2f} ms, and an ordinary wheel's {plain:.2f} ms"
        for peer, time in zip(PEERS, theirs, strict=True):
            row(work, peer, ours - plain, time, "ms", 4, detail)


def commands(scratch: Path) -> None:
    scripts = user.install(scratch / "tools", REPOSITORY, "cibuildwheel").parent
    project = REPOSITORY / "examples/kernels"
    sides = {
        "`cibuildwheel --print-build-identifiers`": ["cibuildwheel", "--print-build-identifiers"],
        "`wheelset plan`": ["wheelset", "plan"],
        "`wheelset --help`": ["wheelset", "--help"],
    }
    calls = [lambda c=c: usage(scripts / c[0], c[1], cwd=project) for c in sides.values()]
    (peer, theirs), *ours = zip(sides, map(median, in_turns(calls, RUNS)), strict=True)
    for work, used in ours:
        compare(work, peer, used, theirs, 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        imports(Path(temporary))
        commands(Path(temporary))
