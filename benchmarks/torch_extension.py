"""What users of a released PyTorch extension pay. It takes about 15 GB of disk.

    python benchmarks/torch_extension.py

The import is timed after torch's own, beside the ordinary wheel's. With an NVIDIA GPU of `sm_90`,
causal-conv1d's kernel is also timed, beside a build from source.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measure import REPOSITORY, WHEELSET, in_turns, milliseconds_inside, row, usage

sys.path.insert(0, str(REPOSITORY / "tests"))

from support import sdists, user
from wheelset.shipped.loader.gpu import probe

RUNS = 15
TIME_THE_KERNEL = """\
import check, timeit
(call,) = check.benchmark().values()
print(min(timeit.repeat(call, number=100, repeat=20)) * 10)
"""


def imports(scratch: Path, python: Path) -> None:
    root = shutil.copytree(REPOSITORY / "tests/support/torch_extension", scratch / "tx")
    usage(*WHEELSET, "release", root)
    (ordinary,) = root.glob(".nox/wheelset/steps/build-*-ordinary/*.whl")
    codes = []
    for name, wheel in (("released", user.core_wheel(root / "dist", "tx")), ("plain", ordinary)):
        user.pip(python, "install", "--no-deps", "--target", scratch / name, wheel)
        codes.append(f"sys.path.append({str(scratch / name)!r}); import tx")
    ours, plain = milliseconds_inside(python, codes, RUNS, setup="import torch")
    row("Import of an extension for two versions of torch", "the ordinary wheel", ours, plain, "ms")


def kernel(scratch: Path, python: Path) -> None:
    root = sdists.adopt("causal-conv1d", scratch)
    usage(*WHEELSET, "release", root)
    install = ("install", "--no-deps", "--target")
    user.pip(python, *install, scratch / "ours", *root.glob("dist/*manylinux*.whl"))
    source = ["--no-build-isolation", sdists.download("causal-conv1d", scratch / "source")]
    env = {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}
    user.pip(python, *install, scratch / "theirs", *source, env=env, timeout=7200)
    shutil.copy(root / "check.py", scratch)

    def once(name: str) -> float:
        env = {"PYTHONPATH": str(scratch / name)}
        return float(user.run(python, "-c", TIME_THE_KERNEL, cwd=scratch, env=env).stdout)

    times = in_turns([lambda: once("ours"), lambda: once("theirs")], 5)
    row(
        "causal-conv1d's forward pass", "a source build", *map(statistics.median, times), "ms", 0.97
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        python = user.install(
            Path(temporary, "env"), "torch==2.14.*", "ninja", "packaging", "wheel"
        )
        imports(Path(temporary), python)
        if probe.machine(["cuda"])["cuda"].get("devices"):
            kernel(Path(temporary), python)
