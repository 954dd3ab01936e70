"""Choosing among one release's backends on this machine."""

from __future__ import annotations

import os
import sys

from ..cpu import unmet
from . import CHECK_SECONDS, PROBE_SECONDS, drivers, notices, rules, time_limit
from .api_table import api_of
from .cache import DAY, Cache
from .files import fingerprint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..types import Backend, Manifest, Table, Variant

_FILES_WATCHED = 64


class Candidate:
    """A backend wheel that has a device to run on, and is installed in `site`."""

    def __init__(self, backend: Backend, variant: Variant, devices: Sequence[rules.Table]) -> None:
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

    def __init__(self, manifest: Manifest, site: str) -> None:
        self._manifest, self._site, self._cache = manifest, site, Cache(manifest["name"])
        # Set for the self-test's children, and inherited by theirs, so none of them tests again.
        self._test_variable = f"_WHEELSET_SELF_TEST{manifest['folder'].upper()}"
        self._under_test = os.environ.get(self._test_variable, "")
        self.forced = self._under_test or _forced(manifest)
        self._drivers: dict[str, Table] = {}
        self._reports: dict[str, Table] = {}
        self._verdicts: dict[str, Table] = {}
        self._installed: list[Candidate] = []
        self._reasons: dict[str, str] = {}
        self.winner: Candidate | None = None

    def choose(self, cpu_features: list[str]) -> None:
        try:
            self._probe({api_of(name) for name in _meant(self._manifest, self.forced)})
            ranked, self._reasons = _rank(self._manifest, self._reports, cpu_features, self.forced)
            self._installed = list(filter(self._locate, ranked))
            self.winner = next(filter(self._passes, self._installed), None)
            messages = [] if self.forced else self._notices(ranked)
        except Exception as error:  # Whatever goes wrong here, the CPU still works.
            self.withdraw(reason := f"the choice failed: {error!r}")
            messages = [notices.passed_over(self._manifest["package"], "the GPU", reason)]
        if not self.winner:
            _require_forced(self._manifest, self.forced, self._reasons)
        for message in messages:
            self._cache.warn_once((self._site, self._manifest["build"]), message)

    def withdraw(self, reason: str) -> None:
        """Use no backend."""
        for name in _meant(self._manifest, ""):
            self._reasons.setdefault(name, reason)
        self._installed, self.winner = [], None

    def usable(self) -> list[Candidate]:
        """Of each backend, the best wheel that passes its self-test."""
        best: dict[str, Candidate] = {}
        for candidate in self._installed:
            if candidate.group not in best and self._passes(candidate):
                best[candidate.group] = candidate
        return list(best.values())

    def choice(self) -> Table:
        return _explain(self._manifest, self.winner, self._reasons)

    def _probe(self, apis: set[str]) -> None:
        def ask(missing: list[str]) -> dict[str, Table]:
            from . import probe

            return probe.ask({api: self._drivers[api] for api in missing})

        self._drivers = drivers.find(sorted(apis))
        self._reports = dict(self._drivers)
        if given := os.environ.get("_WHEELSET_GPU_REPORTS"):  # how `verify` imitates a device
            self._reports = __import__("json").loads(given)
        elif present := {api: each for api, each in self._drivers.items() if "library" in each}:
            machine = self._manifest["build"], drivers.variables(), drivers.hardware()
            self._reports |= self._cache.fetch(
                {api: (machine, driver) for api, driver in present.items()},
                ask,
                work="the GPU's drivers to list their devices",
                lifetime=DAY,
                timeout=time_limit(PROBE_SECONDS),
                retry=bool(self.forced),
            )

    def _find(self, backend: Backend) -> tuple[str, str]:
        """The directory that holds the backend's wheel of this release, or why none does."""
        problem = "is not installed"
        for site in (self._site, *sys.path):
            if isinstance(site, str) and os.path.isdir(os.path.join(site, backend["folder"])):
                if os.path.exists(os.path.join(site, backend["stamp"])):
                    return os.path.abspath(site), ""
                problem = "is from another release"
        return "", f"{backend['distribution']} {problem}"

    def _locate(self, candidate: Candidate) -> bool:
        """Whether the backend and the vendor's libraries that it needs are installed."""
        candidate.site, problem = self._find(candidate.backend)
        if problem:
            self._reasons[candidate.name] = f"{problem}; run: {self._command(candidate)}"
        elif candidate.backend["runtimes"]:
            from . import runtimes

            if lack := runtimes.missing(self._manifest, candidate.backend, candidate.site):
                self._reasons[candidate.name] = lack
        return candidate.name not in self._reasons

    def _command(self, candidate: Candidate) -> str:
        wanted = f"{self._manifest['name']}[{candidate.group}]=={self._manifest['version']}"
        return notices.install_command(self._manifest, wanted)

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

        def test(_: object) -> dict[str, Table]:
            from . import self_test

            on = {"api": api, "library": driver.get("library"), "device": device["index"]}
            on["shared"] = device.get("shared", False)
            return {name: self_test.run(self._manifest, sites, self._test_variable, name, on)}

        # A verdict outlasts a restart, or another choice of devices, if they turn out to be alike.
        steering = [pair for pair in drivers.variables() if not drivers.selects_devices(pair[0])]
        models = sorted({ascii({**each, "index": 0}) for each in self._reports[api]["devices"]})
        stored = list(candidate.layer["files"].values())[:_FILES_WATCHED]
        files = [fingerprint(os.path.join(candidate.site, path)) for path in stored]
        release = self._manifest["build"], candidate.variant, files
        return self._cache.fetch(
            {name: (release, steering, driver, models, drivers.software(sites))},
            test,
            work=f"the self-test of {name} on {device['name']}",
            lifetime=float("inf"),
            timeout=time_limit(CHECK_SECONDS),
            retry=bool(self.forced),
        )[name]

    def _notices(self, ranked: list[Candidate]) -> list[str]:
        """About each backend that would have been preferred to the winner."""
        better = ranked[: ranked.index(self.winner)] if self.winner else ranked
        faulty = [candidate.name for candidate in better if candidate.site]
        won = api_of(self.winner.name) if self.winner else None
        for backend in self._manifest["backends"]:
            api = api_of(backend["name"])
            if api == won:
                break
            is_unfit = not any(api_of(candidate.name) == api for candidate in ranked)
            if is_unfit and rules.has_gpu(self._reports.get(api, {})) and self._find(backend)[0]:
                faulty.append(backend["name"])
        package = self._manifest["package"]
        messages = [notices.passed_over(package, name, self._reasons[name]) for name in faulty]
        absent = next((candidate for candidate in better if not candidate.site), None)
        if absent and not getattr(sys, "frozen", False):  # a frozen app's user cannot add it
            device = ascii(absent.devices[0]["name"])[1:-1]
            messages.append(f"to use {device} through {absent.group}, run: {self._command(absent)}")
        return messages


def replay(manifest: Manifest, reports: dict[str, Table], cpu_features: list[str]) -> Table:
    """The choice on a recorded machine, were every backend installed and its check passed."""
    forced = _forced(manifest)
    ranked, reasons = _rank(manifest, reports, cpu_features, forced)
    if not ranked:
        _require_forced(manifest, forced, reasons)
    return _explain(manifest, next(iter(ranked), None), reasons)


def _forced(manifest: Manifest) -> str:
    shipped = [name for each in manifest["backends"] for name in (each["group"], each["name"])]
    return rules.requested(os.environ.get("WHEELSET_GPU", ""), shipped)


def _meant(manifest: Manifest, forced: str) -> list[str]:
    """The wheels that a value of WHEELSET_GPU allows."""
    return [b["name"] for b in manifest["backends"] if forced in ("", b["name"], b["group"])]


def _require_forced(manifest: Manifest, forced: str, reasons: dict[str, str]) -> None:
    if forced and (meant := _meant(manifest, forced)):
        why = "; ".join(dict.fromkeys(reasons[name] for name in meant))
        raise unmet(f"WHEELSET_GPU={forced}, but {manifest['name']} cannot use it: {why}")


def _rank(
    manifest: Manifest, reports: dict[str, Table], cpu_features: list[str], forced: str
) -> tuple[list[Candidate], dict[str, str]]:
    """`rules.rank`, with the best variant of each backend that the CPU runs. Pure."""
    usable, reasons = rules.rank(manifest["backends"], reports, forced)
    backends = {backend["name"]: backend for backend in manifest["backends"]}
    features, ranked = set(cpu_features), []
    for name, devices in usable.items():
        variants = backends[name]["variants"]
        if runnable := [v for v in variants if features >= set(manifest["levels"][v["level"]])]:
            ranked.append(Candidate(backends[name], runnable[0], devices))
        else:
            reasons[name] = f"it is built for {variants[-1]['level']} and above"
    return ranked, reasons


def _explain(manifest: Manifest, winner: Candidate | None, reasons: dict[str, str]) -> Table:
    """The `gpu` table of `python -m PACKAGE._wheelset --json`."""
    best, shown = winner and winner.name, ("index", "name", "kind", "memory")
    others = [name for name in _meant(manifest, "") if name != best]
    return {
        "chosen": winner and winner.group,
        "passed_over": {name: reasons.get(name, f"{best} is better") for name in others},
        "variant": winner and winner.variant,
        "devices": [{key: d.get(key) for key in shown} for d in (winner.devices if winner else ())],
    }
