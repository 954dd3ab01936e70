"""Choosing among one release's backends on this machine."""

from __future__ import annotations

import os
import sys

from ..cpu import unmet
from . import CHECK_SECONDS, PROBE_SECONDS, api_of, drivers, notices, rules, system, time_limit
from .cache import DAY, Cache
from .files import fingerprint, listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..types import Any, Backend, Manifest, Table, Variant

_FILES_WATCHED = 64


class Candidate:
    """A backend wheel that has a device to run on, and is installed in `site`."""

    def __init__(self, backend: Backend, variant: Variant, devices: list[Any]) -> None:
        self.backend, self.devices, self.site = backend, devices, ""
        self.name, self.group, self.mixes = backend["name"], backend["group"], backend["mixes"]
        self.variant, self.level, self.layer = variant["name"], variant["level"], variant["layer"]

    def load_runtimes(self, original: str) -> None:
        """Load the vendor's libraries that one of the backend's binaries links to."""
        for name in self.layer["runtimes"].get(original, ()):
            from . import runtimes

            runtimes.load(self.backend, name, self.site)


class Selection:
    """The backends that may be used, best first, and why each other one may not."""

    def __init__(self, manifest: Manifest, site: str = "") -> None:
        self._manifest, self._site, self._backends = manifest, site, manifest["backends"]
        # Set for the self-test's children, and inherited by theirs, so none of them tests again.
        self._test_variable = f"_WHEELSET_SELF_TEST{manifest['folder'].upper()}"
        self._under_test = os.environ.get(self._test_variable, "")
        value = os.environ.get("WHEELSET_GPU", "")
        asked = rules.requested(value, self._backends, manifest["apis"])
        self.forced = self._under_test or asked
        # A child asks about the same APIs as its parent, and so finds their reports in the cache.
        self._apis = sorted({api_of(b["name"]) for b in self._backends if rules.allows(asked, b)})
        self._cache = Cache(manifest["name"], retry=bool(asked) and not self._under_test)
        self._drivers: dict[str, Table] = {}
        self._reports: dict[str, Table] = {}
        self._verdicts: dict[str, Table] = {}
        self._installed: list[Candidate] = []
        self._reasons: dict[str, str] = {}
        self.winner: Candidate | None = None

    def choose(self, cpu_features: list[str]) -> None:
        try:
            self._probe()
            ranked = self._rank(cpu_features)
            self._installed = list(filter(self._locate, ranked))
            self.winner = next(filter(self._passes, self._installed), None)
            messages = [] if self.forced else self._notices(ranked)
        except Exception as error:  # Whatever goes wrong here, the CPU still works.
            self.withdraw(reason := f"the choice failed: {error!r}")
            messages = [notices.passed_over(self._manifest, "the GPU", reason)]
        self._require_forced()
        for message in messages:
            self._cache.warn_once((self._site, self._manifest["build"]), message)

    def replay(self, reports: dict[str, Table], cpu_features: list[str]) -> Table:
        """The choice on a recorded machine, were every backend installed and its check passed."""
        self._reports = reports
        self.winner = next(iter(self._rank(cpu_features)), None)
        self._require_forced()
        return self.choice()

    def withdraw(self, reason: str) -> None:
        """Use no backend."""
        self._reasons = {backend["name"]: reason for backend in self._backends} | self._reasons
        self._installed, self.winner = [], None

    def usable(self) -> list[Candidate]:
        """Of each backend, the best wheel that passes its self-test."""
        best: dict[str, Candidate] = {}
        for candidate in self._installed:
            if candidate.group not in best and self._passes(candidate):
                best[candidate.group] = candidate
        return list(best.values())

    def choice(self) -> Table:
        """The `gpu` table of `python -m PACKAGE._wheelset --json`."""
        winner, shown = self.winner, ("index", "name", "kind", "memory")
        best, devices = (winner.name, winner.devices) if winner else (None, [])
        others = [backend["name"] for backend in self._backends if backend["name"] != best]
        return {
            "chosen": winner and winner.group,
            "passed_over": {name: self._reasons.get(name, f"{best} is better") for name in others},
            "variant": winner and winner.variant,
            "devices": [{key: device.get(key) for key in shown} for device in devices],
        }

    def _require_forced(self) -> None:
        if not self.winner and self._manifest.get("gpu_only"):
            from . import required

            raise required.error(self._manifest, self._reasons)
        meant = [b["name"] for b in self._backends if rules.allows(self.forced, b)]
        if self.forced and meant and not self.winner:
            why = "; ".join(dict.fromkeys(self._reasons[name] for name in meant))
            name = self._manifest["name"]
            raise unmet(f"WHEELSET_GPU={self.forced}, but {name} cannot use it: {why}")

    def _probe(self) -> None:
        def ask() -> Table:
            from . import children

            reports = {api: _noted(each) for api, each in children.probe(found).items()}
            # The cache takes the fault of any driver for a fault of the whole.
            keys = {key for report in reports.values() for key in report} & {"error", "transient"}
            return {"reports": reports, **dict.fromkeys(keys, True)}

        table = self._manifest["apis"]
        found = {api: drivers.find(api, table) for api in self._apis}
        self._drivers = self._reports = found
        if given := os.environ.get("_WHEELSET_GPU_REPORTS"):  # how `verify` imitates a device
            self._reports = __import__("json").loads(given)
        elif any("library" in each for each in found.values()):
            key = self._manifest["build"], found, drivers.variables(table), system.hardware()
            work, limit = "the GPU's drivers to list their devices", time_limit(PROBE_SECONDS)
            self._reports = self._cache.fetch(key, ask, work, limit, DAY)["reports"]

    def _rank(self, cpu_features: list[str]) -> list[Candidate]:
        """`rules.rank`, with the best variant of each backend that the CPU runs."""
        usable, self._reasons = rules.rank(self._backends, self._reports, self.forced)
        backends, ranked = {backend["name"]: backend for backend in self._backends}, []
        features, levels = set(cpu_features), self._manifest["levels"]
        for name, devices in usable.items():
            variants = backends[name]["variants"]
            if runnable := [each for each in variants if features >= set(levels[each["level"]])]:
                ranked.append(Candidate(backends[name], runnable[0], devices))
            else:
                self._reasons[name] = f"it is built for {variants[-1]['level']} and above"
        return ranked

    def _find(self, path: str) -> str:
        """The directory that holds a path of a backend's wheel, or else empty."""
        for site in (self._site, *sys.path):
            if isinstance(site, str) and os.path.exists(os.path.join(site, path)):
                return os.path.abspath(site)
        return ""

    def _locate(self, candidate: Candidate) -> bool:
        """Whether the backend and the vendor's libraries that it needs are installed."""
        backend, name = candidate.backend, candidate.name
        candidate.site = self._find(backend["stamp"])
        if not candidate.site:
            problem = "from another release" if self._find(backend["folder"]) else "not installed"
            command = notices.backend_command(self._manifest, candidate.group)
            self._reasons[name] = f"{backend['distribution']} is {problem}; run: {command}"
        elif backend["runtimes"]:
            from . import runtimes

            if lack := runtimes.missing(self._manifest, backend, candidate.site):
                self._reasons[name] = lack
        return name not in self._reasons

    def _passes(self, candidate: Candidate) -> bool:
        name = candidate.name
        if name not in self._verdicts:
            self._verdicts[name] = {} if self._under_test else self._verdict(candidate)
        if "error" in self._verdicts[name]:
            self._reasons[name] = self._verdicts[name]["error"]
        return "error" not in self._verdicts[name]

    def _verdict(self, candidate: Candidate) -> Table:
        name, api, sites = candidate.name, api_of(candidate.name), [self._site, candidate.site]
        device, driver = candidate.devices[0], self._drivers[api]

        def test() -> Table:
            from . import self_test

            on = {"api": api, "library": driver.get("library"), "device": device["index"]}
            on["shared"] = device.get("shared", False)
            return _noted(self_test.run(name, on, sites, self._test_variable))

        # A verdict outlasts a restart, or another choice of devices, if they turn out to be alike.
        variables = drivers.variables(self._manifest["apis"]).items()
        steering = [v for v in variables if not ("VISIBLE_DEV" in v[0] or "DEVICE_ORDER" in v[0])]
        models = sorted({ascii({**each, "index": 0}) for each in self._reports[api]["devices"]})
        stored = list(candidate.layer["files"].values())[:_FILES_WATCHED]
        files = [fingerprint(os.path.join(candidate.site, path)) for path in stored]
        release = self._manifest["build"], candidate.variant, files
        key = release, steering, driver, models, _software(sites)
        work, limit = f"the self-test of {name} on {device['name']}", time_limit(CHECK_SECONDS)
        return self._cache.fetch(key, test, work, limit, float("inf"))

    def _notices(self, ranked: list[Candidate]) -> list[str]:
        """About each backend that would have been preferred to the winner."""
        better = ranked[: ranked.index(self.winner)] if self.winner else ranked
        faulty = [candidate.name for candidate in better if candidate.site]
        fit = {api_of(candidate.name) for candidate in ranked}
        for backend in self._backends:
            api = api_of(backend["name"])
            if self.winner and api == api_of(self.winner.name):
                break
            is_unfit = api not in fit and rules.has_gpu(self._reports.get(api, {}))
            if is_unfit and self._find(backend["stamp"]):
                faulty.append(backend["name"])
        messages = [notices.passed_over(self._manifest, n, self._reasons[n]) for n in faulty]
        absent = next((candidate for candidate in better if not candidate.site), None)
        if absent and not getattr(sys, "frozen", False):  # a frozen app's user cannot add it
            device = ascii(absent.devices[0]["name"])[1:-1]
            command = notices.backend_command(self._manifest, absent.group)
            messages.append(f"to use {device} through {absent.group}, run: {command}")
        return messages


def _noted(result: Table) -> Table:
    note = " (probably temporary; will be retried)"
    return {**result, "error": result["error"] + note} if result.get("transient") else result


def _software(sites: list[str]) -> object:
    """A value that changes with the packages and libraries that a backend may rely on."""
    directories = {*sites, *(p for p in sys.path if isinstance(p, str) and p.endswith("-packages"))}
    installed = sorted(n for each in directories for n in listing(each) if n.endswith(".dist-info"))
    return sys.version, installed, system.search_path(), fingerprint(system.LINKER_CACHE)
