"""How the steps after the build grow with the job, and the memory that a 1 GB merge takes.

Each row sets ten times the job against ten times the time of the small job. Each time is
the median of three runs.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from measure import REPOSITORY, WHEELSET, Usage, median, row, usage

sys.path.insert(0, str(REPOSITORY / "tests"))

from support import projects
from wheelset.pipeline import release

LEVEL = """
[tool.wheelset.catalogue.levels.level{0}]
arch = "x86_64"
flags.gnu = ["-march=x86-64", "-DNUMBER={0}"]
"""
BACKEND = """
gpu = ["opencl"]
backends.opencl.flags = ["-DSAMPLE_GPU"]
"""
# Data that differs from variant to variant, and does not compress.
BALLAST = """\
#if defined(NUMBER) || defined(SAMPLE_GPU)
__asm__(".section .rodata\\n.incbin \\"ballast\\"\\n.text");
#endif
"""


def cost(
    variants: int = 1, files: int = 0, megabytes: int = 0, modules: int = 0, backend: bool = False
) -> Usage:
    """The merge and the audit of a generated project."""
    names = [f"level{n}" for n in range(variants)]
    config = f"cpu = {['x86-64', *names]}\n{BACKEND if backend else ''}"
    config += "".join(map(LEVEL.format, range(variants)))
    with tempfile.TemporaryDirectory() as temporary:
        root = projects.make(
            Path(temporary),
            "ctypes",
            config=config,
            plant="#ifdef NUMBER\nsum += NUMBER + 1;\n#endif",
            commands=[
                f"head -c {megabytes * 10**6} /dev/urandom > ballast",
                "COMPILE -shared ballast.c -o src/sample/lib/libballast.so && rm ballast",
                "COMPILE -c kernel.c",
                f"for n in $(seq {modules}); do ld -shared kernel.o --defsym PyInit_e$n=level"
                " -o src/sample/e$n.abi3.so; done",
            ],
            files={"ballast.c": BALLAST}
            | {f"src/sample/part{n // 100}/m{n}.py": f"x = {n}\n" for n in range(files)},
        )
        plan = release.prepare(root).plan.steps.values()
        usage(*WHEELSET, "release", root, *(f"--step={s.name}" for s in plan if s.kind == "build"))
        kinds = ("merge",) if backend else ("merge", "audit")
        timed, runs = [step.name for step in plan if step.kind in kinds], []
        for _ in range(3):
            os.sync()  # or the build's writes would be timed
            runs.append(usage(*WHEELSET, "release", root, *(f"--step={name}" for name in timed)))
            for name in timed:
                shutil.rmtree(root / ".nox/wheelset/steps" / name)
        return median(runs)


def main() -> None:
    for what, small in (("variants", 3), ("files", 1000), ("megabytes", 20)):
        one, ten = cost(**{what: small}), cost(**{what: 10 * small})
        work, peer = f"Merge and audit, {10 * small:,} {what}", f"ten times {small:,}"
        row(work, peer, ten.wall, 10 * one.wall, "s", 1, f"{ten}; small job {one}")
    one, ten = (cost(files=1000 * n, megabytes=20 * n, modules=30 * n) for n in (1, 10))
    work = "Merge and audit, 300 modules, 10,000 files and 200 megabytes"
    row(work, "ten times a tenth", ten.wall, 10 * one.wall, "s", 1, f"{ten}; small job {one}")
    used = cost(variants=0, megabytes=1000, backend=True)
    row("Peak memory to merge a 1 GB backend", "the limit", used.memory, 500, "MB", 1, str(used))


if __name__ == "__main__":
    main()
