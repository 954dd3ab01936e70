"""Repairing, merging and auditing a 600 MB backend, beside wheelset 0.1.0.

The bulk is real GPU code, the bytes of NVIDIA's cuBLAS wheel from PyPI. It lies either in a library
whose RPATH the merge must change, or in data files. The build backend only copies a wheel that was
made beforehand, so the build step's time is the repair's.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from measure import REPOSITORY, WHEELSET, compare, first_release, usage

sys.path.insert(0, str(REPOSITORY / "tests"))

from support import projects

REQUIREMENT = "nvidia-cublas==13.1.0.3"
CONFIG = """
cpu = ["x86-64"]
gpu = ["opencl"]
backends.opencl.environment.PREBUILT = "{}"
"""
BACKEND = """
_build = build_wheel
def build_wheel(directory, *rest):
    if "PREBUILT" not in os.environ:
        return _build(directory, *rest)
    (wheel,) = pathlib.Path(os.environ["PREBUILT"]).iterdir()
    os.link(wheel, pathlib.Path(directory, wheel.name))
    return wheel.name
"""
SHAPES = {
    "one library": "cc -shared ballast.c '-Wl,-rpath,$ORIGIN' -o src/sample/lib/libballast.so",
    "data files": "split -n 12 ballast src/sample/lib/kernels-",
}
BALLAST = '__asm__(".section .rodata\\n.incbin \\"ballast\\"\\n.text");'
STEPS = ["build-linux-x86_64-opencl", "merge-linux-x86_64", "audit-linux-x86_64"]


def fetch(scratch: Path) -> Path:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={scratch}"]
    subprocess.run([*pip, REQUIREMENT], check=True)
    ballast = scratch / "ballast"
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as archive, ballast.open("wb") as out:
        out.write(b"no binary")
        for name in (name for name in archive.namelist() if ".so" in name):
            shutil.copyfileobj(archive.open(name), out)
    return ballast


def prebuilt(scratch: Path, ballast: Path, command: str) -> Path:
    commands = [f"ln -s {ballast} ballast", command]
    root = projects.make(
        scratch / "once", "ctypes", commands=commands, files={"ballast.c": BALLAST}
    )
    backend = root / "backend.py"
    backend.write_text(backend.read_text().replace('whl"), "w")', 'whl"), "w", 8)'))  # deflated
    out = scratch / "prebuilt"
    out.mkdir()
    usage(sys.executable, "-c", f"import backend; backend.build_wheel({str(out)!r})", cwd=root)
    shutil.rmtree(root)
    return out


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        ballast, old = fetch(scratch), first_release(scratch)
        for shape, command in SHAPES.items():
            wheels, used = prebuilt(scratch, ballast, command), []
            for env in {}, old:
                root = projects.make(scratch / "project", "ctypes", config=CONFIG.format(wheels))
                with (root / "backend.py").open("a") as file:
                    file.write(BACKEND)
                usage(*WHEELSET, "release", root, "--step=build-linux-x86_64-x86-64", env=env)
                steps = (f"--step={step}" for step in STEPS)
                used.append(usage(*WHEELSET, "release", root, *steps, env=env))
                shutil.rmtree(root)
            work = f"Repair, merge and audit {ballast.stat().st_size / 1e6:.0f} MB, in {shape}"
            compare(work, "wheelset 0.1.0", *used, 4)
            shutil.rmtree(wheels)


if __name__ == "__main__":
    main()
