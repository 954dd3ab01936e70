"""Choosing among one release's backends on this machine."""

from __future__ import annotations

import os
import sys

from ..cpu import unmet
from . import CHECK_SECONDS, PROBE_SECONDS, drivers, interpreter, rules, time_limit
from .api_table import api_of
from .cache import DAY, Cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from ..types import Backend, Layer, Manifest
    from .children import Pool

    Table = Mapping[str, Any]

_FILES_WATCHED = 64


class Candidate:
    """An installed backend wheel that has a device to run on."""

    def __init__(
        self, backend: Backend, site: str, variant: Table, devices: Sequence[Table]
    ) -> None:
        self._backend, self.site, self.devices = backend, site, devices
        self.name, self.mixes = backend["name"], backend.get("mixes", True)
        self.group = backend.get("group") or self.name
        self.variant: str = variant["name"]
        self.level: str = variant["level"]
        self.layer: Layer = variant["layer"]

    def load_runtimes(self, original: str) -> None:
        """Load the vendor's libraries that one of the backend's binaries links to."""
        for name in self.layer.get("runtimes", {}).get(original, ()):
            from . import runtimes

            runtimes.load(self._backend, name, self.site)


class Selection:
    """The backends that may be used, best first, and why each other one may not."""

    def __init__(self, manifest: Manifest, site: str, cpu_features: Iterable[str]) -> None:
        self._manifest, self._site = manifest, site
        self._backends = {backend["name"]: backend for backend in manifest["backends"]}
        # Set for the self-test's children, and inherited by theirs, so none of them tests again.
        self._test_variable = f"_WHEELSET_SELF_TEST{manifest['folder'].upper()}"
        self._under_test = os.environ.get(self._test_variable, "")
        self.forced = self._under_test or forced_backend(manifest)
        self._cache: Cache | None = None
        self._pool: Pool | None = None
        self._identities: dict[str, object] = {}
        self._verdicts: dict[str, Table] = {}
        self._candidates: list[Candidate] = []
        self._absent: list[str] = []
        self.reasons: dict[str, str] = {}
        self.winner: Candidate | None = None
        try:
            self._choose(cpu_features)
        except Exception as error:  # Whatever goes wrong here, the CPU still works.
            self.withdraw(f"the choice failed: {error!r}")
        finally:
            if self._pool:
                self._pool.close()
        if not self.winner:
            _require_forced(manifest, self.forced, self.reasons)

    def withdraw(self, reason: str) -> None:
        """Use no backend."""
        chosen = [each.name for each in self._candidates]
        self._candidates, self.winner = [], None
        self.reasons = {
            n: reason if n in chosen else self.reasons.get(n, reason) for n in self._backends
        }

    def usable(self) -> list[Candidate]:
        """Of each backend, the best wheel that passes its self-test."""
        best: dict[str, Candidate] = {}
        for candidate in self._candidates:
            if candidate.group not in best and self._passes(candidate):
                best[candidate.group] = candidate
        return list(best.values())

    def choice(self) -> dict[str, Any]:
        winner = self.winner
        if winner is None:
            return explain(self._manifest, None, self.reasons)
        return explain(self._manifest, winner.name, self.reasons, winner.variant, winner.devices)

    def _choose(self, cpu_features: Iterable[str]) -> None:
        wanted = _meant(self._manifest, self.forced) if self.forced else self._backends
        reports = self._reports({api_of(name) for name in wanted}) if wanted else {}
        ranked, self.reasons = rank(self._manifest, reports, cpu_features, self.forced)
        for name, (variant, devices) in ranked.items():
            backend = self._backends[name]
            site, problem = self._installed(backend)
            if site is None:
                self.reasons[name] = f"{problem}; run: {self._command(name)}"
                if not self.winner:
                    self._absent.append(name)
                continue
            if backend.get("runtimes"):
                from .runtimes import missing

                if lack := missing(backend, site):
                    self.reasons[name] = lack
                    if not (self.winner or self.forced):
                        self._tell(name, f"{name} is not used: {lack}")
                    continue
            candidate = Candidate(backend, site, variant, devices)
            self._candidates.append(candidate)
            if not self.winner and self._passes(candidate):
                self.winner = candidate
        if len(self._candidates) > 1 and not interpreter():
            from .spawn import by_fork

            if by_fork():
                self.usable()  # a later fork would already hold the winner's code
        if self._absent and not self.forced:
            name = self._absent[0]
            device = ascii(ranked[name][1][0]["name"])[1:-1]
            group = _group(self._backends[name])
            self._tell(name, f"to use {device} through {group}, run: {self._command(name)}")

    def _reports(self, apis: Iterable[str]) -> dict[str, dict[str, Any]]:
        found = drivers.find(sorted(apis))
        present = [api for api in found if "error" not in found[api]]
        if not present:
            return found

        def ask(missing: Iterable[str]) -> dict[str, dict[str, Any]]:
            from . import probe

            return probe.ask({api: found[api] for api in missing}, self._children())

        self._cache = Cache()
        shared, hardware = (self._manifest["build"], drivers.variables()), drivers.hardware()
        reports = self._cache.fetch(
            {api: (shared, hardware, found[api]) for api in present},
            ask,
            lifetime=DAY,
            patience=time_limit(PROBE_SECONDS) + 5,
            retry=bool(self.forced),
        )
        # A verdict outlasts a restart, or another choice of devices, if they turn out to be alike.
        steering = [pair for pair in shared[1] if not drivers.selects_devices(pair[0])]
        for api in present:
            models = {ascii({**device, "index": 0}) for device in reports[api].get("devices", ())}
            self._identities[api] = (shared[0], steering, found[api], sorted(models))
        return {**found, **{api: _noted(reports[api]) for api in present}}

    def _children(self) -> Pool:
        from .children import Pool

        self._pool = self._pool or Pool()
        return self._pool

    def _installed(self, backend: Table) -> tuple[str | None, str]:
        """The directory that holds the backend's wheel of this release, or why none does."""
        problem = "is not installed"
        for site in (self._site, *sys.path):
            if isinstance(site, str) and os.path.isdir(os.path.join(site, backend["folder"])):
                if os.path.exists(os.path.join(site, backend["stamp"])):
                    return os.path.abspath(site), ""
                problem = "is from another release"
        return None, f"{backend['distribution']} {problem}"

    def _command(self, name: str) -> str:
        extra = _group(self._backends[name])
        return f'pip install "{self._manifest["name"]}[{extra}]=={self._manifest["version"]}"'

    def _passes(self, candidate: Candidate) -> bool:
        name = candidate.name
        if name not in self._verdicts:
            self._verdicts[name] = {} if self._under_test else _noted(self._verdict(candidate))
        if "error" in self._verdicts[name]:
            self.reasons[name] = self._verdicts[name]["error"]
        return "error" not in self._verdicts[name]

    def _verdict(self, candidate: Candidate) -> dict[str, Any]:
        name, sites = candidate.name, (self._site, candidate.site)
        limit = time_limit(CHECK_SECONDS)

        def test(_: object) -> dict[str, dict[str, Any]]:
            from .self_test import run

            variable, pool = self._test_variable, self._children()
            return {name: run(self._manifest, self._site, variable, candidate, pool, limit)}

        stored = list(candidate.layer["files"].values())[:_FILES_WATCHED]
        files = [drivers.fingerprint(os.path.join(candidate.site, path)) for path in stored]
        key = (self._identities[api_of(name)], candidate.variant, files, _software(sites))
        assert self._cache is not None
        return self._cache.fetch(
            {name: key}, test, lifetime=float("inf"), patience=limit + 5, retry=bool(self.forced)
        )[name]

    def _tell(self, name: str, remedy: str) -> None:
        """Say once that a better backend is missing. The user of a frozen app cannot add it."""
        if getattr(sys, "frozen", False) or sys.stderr is None or self._cache is None:
            return
        if self._cache.first_time((self._site, self._manifest["build"], name, remedy)):
            try:
                sys.stderr.write(f"{self._manifest['name']}: {remedy}\n")
            except (OSError, ValueError):
                pass


def forced_backend(manifest: Table) -> str:
    shipped = [name for each in manifest["backends"] for name in (_group(each), each["name"])]
    return rules.requested(os.environ.get("WHEELSET_GPU", ""), shipped)


def _group(backend: Table) -> str:
    name: str = backend.get("group") or backend["name"]
    return name


def _meant(manifest: Table, forced: str) -> list[str]:
    """The wheels that a value of WHEELSET_GPU stands for."""
    return [each["name"] for each in manifest["backends"] if forced in (each["name"], _group(each))]


def _require_forced(manifest: Table, forced: str, reasons: Mapping[str, str]) -> None:
    if meant := _meant(manifest, forced):
        why = "; ".join(dict.fromkeys(reasons[name] for name in meant))
        raise unmet(f"WHEELSET_GPU={forced}, but {manifest['name']} cannot use it: {why}")


def rank(
    manifest: Table, reports: Mapping[str, Table], cpu_features: Iterable[str], forced: str
) -> tuple[dict[str, tuple[Table, list[Table]]], dict[str, str]]:
    """`rules.rank`, with the best variant of each backend that the CPU runs. Pure."""
    usable, reasons = rules.rank(manifest["backends"], reports, forced)
    variants = {backend["name"]: backend["variants"] for backend in manifest["backends"]}
    features, ranked = set(cpu_features), {}
    for name, devices in usable.items():
        runnable = [v for v in variants[name] if features >= set(manifest["levels"][v["level"]])]
        if runnable:
            ranked[name] = runnable[0], devices
        else:
            reasons[name] = f"it is built for {variants[name][-1]['level']} and above"
    return ranked, reasons


def explain(
    manifest: Table,
    chosen: str | None,
    reasons: Mapping[str, str],
    variant: str | None = None,
    devices: Sequence[Table] = (),
) -> dict[str, Any]:
    """The `gpu` table of `python -m PACKAGE._wheelset --json`."""
    others = [backend["name"] for backend in manifest["backends"] if backend["name"] != chosen]
    return {
        "chosen": next((_group(b) for b in manifest["backends"] if b["name"] == chosen), None),
        "passed_over": {name: reasons.get(name, f"{chosen} is better") for name in others},
        "variant": variant,
        "devices": [
            {key: d.get(key) for key in ("index", "name", "kind", "memory")} for d in devices
        ],
    }


def replay(
    manifest: Table, reports: Mapping[str, Table], cpu_features: Iterable[str]
) -> dict[str, Any]:
    """The choice on a recorded machine, were every backend installed and its check passed."""
    forced = forced_backend(manifest)
    ranked, reasons = rank(manifest, reports, cpu_features, forced)
    for name, (variant, devices) in ranked.items():
        return explain(manifest, name, reasons, variant["name"], devices)
    _require_forced(manifest, forced, reasons)
    return explain(manifest, None, reasons)


def _noted(result: dict[str, Any]) -> dict[str, Any]:
    if result.get("transient"):
        return {**result, "error": f"{result['error']} (probably temporary; will be retried)"}
    return result


def _software(sites: Iterable[str]) -> object:
    """A value that changes with the packages and libraries that a backend may rely on."""
    directories = {*sites, *(p for p in sys.path if isinstance(p, str) and p.endswith("-packages"))}
    installed = sorted(
        [name for f in directories for name in _names(f) if name.endswith(".dist-info")]
    )
    if sys.platform == "win32":
        return sys.version, installed, os.environ.get("PATH")
    return sys.version, installed, drivers.library_path(), drivers.fingerprint(drivers.LINKER_CACHE)


def _names(directory: str) -> Iterable[str]:
    """A large site-packages is slow to list, and the import system has usually just done so."""
    known = getattr(sys.path_importer_cache.get(directory), "_path_cache", None)
    return known or drivers.listing(directory)
