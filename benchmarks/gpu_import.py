"""What the GPU choice costs an import, beside importing cupy or pyopencl and asking them.

    python benchmarks/gpu_import.py [RUNS [OLD]]

Prints one JSON row per comparison: medians of fresh processes, taken in turns, each timed from
inside. It needs only the standard library, so it runs on a GPU machine without wheelset's tools.
The first import is that of the installed `wheelset-kernels`. OLD is a directory in which its wheels
from another version of wheelset are installed, to compare with.
"""

import compileall
import importlib.util
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from measure import REPOSITORY, milliseconds_inside, row

sys.path.insert(0, str(REPOSITORY / "src"))

from wheelset.shipped.loader import cpu
from wheelset.shipped.loader.gpu import probe, rules
from wheelset.shipped.loader.gpu.api_table import APIS, for_system

PEERS = {
    "cupy": "import cupy; r = cupy.cuda.runtime\n"
    "[r.getDeviceProperties(i) for i in range(r.getDeviceCount())]",
    "pyopencl": "import pyopencl as cl\n"
    "[(d.name, d.extensions) for p in cl.get_platforms() for d in p.get_devices()]",
}
FIRST_PROBE = "from _wheelset_gpu.gpu import probe; probe.machine()"
CACHED = "from _wheelset_gpu import active; assert active.gpu_choice['chosen']"
CPU_ONLY = "from _wheelset_cpu import active"


def install(site: Path, name: str, apis: tuple[str, ...]) -> None:
    """The loader as a wheel carries it, for a package with these backends and no code."""
    directory = f"_wheelset_{name}"
    shutil.copytree(REPOSITORY / "src/wheelset/shipped/loader", site / directory)
    features = tomllib.loads((REPOSITORY / "variants/features.toml").read_text())["features"]
    tables = ("files", "modules", "needs", "links", "stubs", "names", "runtimes", "dlls")
    layer = {**{name: {} for name in tables}, "musl": False, "data": []}
    variants = [{"name": "baseline", "level": "baseline", "layer": layer}]
    backends = []
    for api in apis:
        own = f"{directory}_{api}"
        (site / own).mkdir()
        (site / own / "stamp").touch()
        backend = {"name": api, "group": api, "folder": own, "stamp": f"{own}/stamp"}
        backends.append({**backend, "variants": variants, "mixes": True, "runtimes": {}})
    manifest = {
        "name": name,
        "version": "1",
        "build": "1",
        "package": directory,
        "folder": directory,
        "features": features[cpu.architecture()],
        "levels": {"baseline": []},
        "aliases": {},
        "common": layer,
        "variants": variants,
        "backends": backends,
        "apis": for_system(cpu.system()),
        "extensions": {},
        "parts": ["linking"] if apis else [],
        "check": None,
        "tolerance": {},
        "dependency": None,
        "gpu_only": False,
    }
    (site / directory / "manifest.py").write_text(f"MANIFEST = {manifest!r}\n")
    compileall.compile_dir(site / directory, quiet=1)


def first_import(runs: int, old: str) -> None:
    """With an empty cache, so the self-test is included. The last run's children have gone."""
    setup = "import os, tempfile; os.environ['WHEELSET_CACHE'] = tempfile.mkdtemp(dir={!r})"
    code = "import wheelset_kernels._wheelset as w; assert w.gpu()"
    with tempfile.TemporaryDirectory() as scratch:
        setup = f"{setup.format(scratch)}; time.sleep(0.3)"
        codes = [code, *([f"sys.path.insert(0, {old!r}); {code}"] if old else [])]
        ours, *theirs = milliseconds_inside(sys.executable, codes, runs, setup)
        work = "First import of the reference package, self-test included"
        for before in theirs:
            row(work, "the wheels in OLD", ours, before, "ms")

        earlier = [sys.executable, "-c", code]
        setup += f"; __import__('subprocess').run({earlier!r}); time.sleep(0.3)"
        setup += "; os.environ['CUDA_VISIBLE_DEVICES'] = '0'"
        (again,) = milliseconds_inside(sys.executable, [code], min(runs, 3), setup)
        work = "Import of the reference package after `CUDA_VISIBLE_DEVICES` changes"
        row(work, "its first import, self-test included", again, ours, "ms")


def main(runs: int = 11, old: str = "") -> None:
    reports = probe.machine()
    with_devices = [api for api, report in reports.items() if report.get("devices")]
    if not with_devices:
        sys.exit("no GPU driver here has a device, not even in software")
    usable, _ = rules.rank([{"name": api} for api in APIS], reports)
    forced = "" if usable else with_devices[-1]
    note = f" ({forced} in software, forced)" if forced else ""
    serves = {"cupy": "cuda", "pyopencl": "opencl"}
    peers = [p for p in PEERS if serves[p] in with_devices and importlib.util.find_spec(p)]

    with tempfile.TemporaryDirectory() as scratch:
        site = Path(scratch, "site")
        install(site, "gpu", tuple(with_devices))
        install(site, "cpu", ())
        variables = {"WHEELSET_CACHE": str(Path(scratch, "cache")), "WHEELSET_GPU": forced}

        def medians(codes: list[str], count: int) -> list[float]:
            setup = f"sys.path.append({str(site)!r})"
            return milliseconds_inside(sys.executable, codes, count, setup, variables)

        # Apart, as whatever runs just after a heavy import finds the processor's caches cold.
        cached, cpu_only = medians([CACHED, CPU_ONLY], 3 * runs)
        first, *theirs = medians([FIRST_PROBE, *(PEERS[peer] for peer in peers)], runs)

    row(f"What a cached GPU choice adds{note}", "the CPU choice", cached - cpu_only, cpu_only, "ms")
    for peer, time in zip(peers, theirs, strict=True):
        row(f"Import with a cached GPU choice{note}", peer, cached, time, "ms")
        row("First probe of all GPU APIs", peer, first, time, "ms")
    if usable and importlib.util.find_spec("wheelset_kernels"):
        first_import(runs, old)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])
