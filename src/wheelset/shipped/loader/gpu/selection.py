"""Choosing among one release's backends on this machine."""

from __future__ import annotations

import os
import sys

from . import CHECK_SECONDS, PROBE_SECONDS, drivers, interpreter, rules, time_limit
from .cache import DAY, Cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    Table = Mapping[str, Any]

_FILES_WATCHED = 64


class Candidate:
    """An installed backend that has a device to run on."""

    def __init__(self, name: str, site: str, variant: Table, devices: Sequence[Table]) -> None:
        self.name, self.site, self.devices = name, site, devices
        self.variant: str = variant["name"]
        self.layer: Table = variant["layer"]


class Selection:
    """The backends that may be used, best first, and why each other one may not."""

    def __init__(self, manifest: Table, site: str, cpu_features: Iterable[str]) -> None:
        self._manifest, self._site = manifest, site
        self._backends = {backend["name"]: backend for backend in manifest["backends"]}
        # Set for the check's children, and inherited by theirs, so none of them proves again.
        self._trial_variable = f"_WHEELSET_TRIAL{manifest['folder'].upper()}"
        self._on_trial = os.environ.get(self._trial_variable, "")
        self._forced = self._on_trial or forced_backend(manifest)
        self._cache: Cache | None = None
        self._identities: dict[str, object] = {}
        self._verdicts: dict[str, Table] = {}
        self._candidates: list[Candidate] = []
        self._absent: list[str] = []
        self.reasons: dict[str, str] = {}
        self.winner: Candidate | None = None
        try:
            self._choose(cpu_features)
        except Exception as error:  # Whatever goes wrong here, the CPU still works.
            self._candidates, self.winner = [], None
            self.reasons = dict.fromkeys(self._backends, f"the choice failed: {error!r}")
        if self._forced in self._backends and not self.winner:
            raise unusable(manifest, self._forced, self.reasons[self._forced])

    def usable(self) -> list[Candidate]:
        """Every candidate that passes its proof."""
        return [candidate for candidate in self._candidates if self._passes(candidate)]

    def choice(self) -> dict[str, Any]:
        winner = self.winner
        if winner is None:
            return explain(self._manifest, None, self.reasons)
        return explain(self._manifest, winner.name, self.reasons, winner.variant, winner.devices)

    def _choose(self, cpu_features: Iterable[str]) -> None:
        wanted = [name for name in self._backends if self._forced in ("", name)]
        reports = self._reports({rules.api_of(name) for name in wanted}) if wanted else {}
        ranked, self.reasons = rank(self._manifest, reports, cpu_features, self._forced)
        for name, (variant, devices) in ranked.items():
            site, problem = self._installed(self._backends[name])
            if site is None:
                self.reasons[name] = f"{problem}; run: {self._command(name)}"
                if not self.winner:
                    self._absent.append(name)
                continue
            candidate = Candidate(name, site, variant, devices)
            self._candidates.append(candidate)
            if not self.winner and self._passes(candidate):
                self.winner = candidate
        if len(self._candidates) > 1 and not interpreter():
            from .children import by_fork

            if by_fork():
                self.usable()  # a later fork would already hold the winner's code
        if self._absent and not self._forced:
            self._tell(self._absent[0], ranked[self._absent[0]][1][0]["name"])

    def _reports(self, apis: Iterable[str]) -> dict[str, dict[str, Any]]:
        found = drivers.find(sorted(apis))
        present = [api for api in found if "error" not in found[api]]
        if not present:
            return found

        def ask(missing: Iterable[str]) -> dict[str, dict[str, Any]]:
            from . import probe

            return probe.ask({api: found[api] for api in missing})

        self._cache = Cache()
        shared, hardware = (self._manifest["build"], drivers.variables()), drivers.hardware()
        reports = self._cache.fetch(
            {api: (shared, hardware, found[api]) for api in present},
            ask,
            lifetime=DAY,
            patience=time_limit(PROBE_SECONDS) + 5,
            retry=bool(self._forced),
        )
        # Without `hardware`: a verdict outlasts a restart if the devices turn out to be the same.
        self._identities = {api: (shared, found[api], reports[api]) for api in present}
        return {**found, **{api: _noted(reports[api]) for api in present}}

    def _installed(self, backend: Table) -> tuple[str | None, str]:
        """The folder that holds the backend's wheel of this release, or why none does."""
        problem = "is not installed"
        for site in (self._site, *sys.path):
            if isinstance(site, str) and os.path.isdir(os.path.join(site, backend["folder"])):
                if os.path.exists(os.path.join(site, backend["stamp"])):
                    return os.path.abspath(site), ""
                problem = "is from another release"
        return None, f"{backend['distribution']} {problem}"

    def _command(self, name: str) -> str:
        return f'pip install "{self._manifest["name"]}[{name}]=={self._manifest["version"]}"'

    def _passes(self, candidate: Candidate) -> bool:
        name = candidate.name
        if name not in self._verdicts:
            self._verdicts[name] = {} if self._on_trial else _noted(self._verdict(candidate))
        if "error" in self._verdicts[name]:
            self.reasons[name] = self._verdicts[name]["error"]
        return "error" not in self._verdicts[name]

    def _verdict(self, candidate: Candidate) -> dict[str, Any]:
        name, sites = candidate.name, (self._site, candidate.site)
        limit = time_limit(CHECK_SECONDS)

        def prove(_: object) -> dict[str, dict[str, Any]]:
            from .proof import prove

            return {name: prove(self._manifest, sites, self._trial_variable, name, limit)}

        stored = list(candidate.layer["files"].values())[:_FILES_WATCHED]
        files = [drivers.stamp(os.path.join(candidate.site, path)) for path in stored]
        key = (self._identities[rules.api_of(name)], candidate.variant, files, _software(sites))
        assert self._cache is not None
        return self._cache.fetch(
            {name: key}, prove, lifetime=float("inf"), patience=limit + 5, retry=bool(self._forced)
        )[name]

    def _tell(self, name: str, device: str) -> None:
        """Say once that a better backend is missing. The user of a frozen app cannot add it."""
        if getattr(sys, "frozen", False) or sys.stderr is None or self._cache is None:
            return
        if self._cache.first_time((self._site, self._manifest["build"], name)):
            package = self._manifest["name"]
            try:
                sys.stderr.write(
                    f"{package}: to use {ascii(device)[1:-1]} through {name}, run: "
                    f"{self._command(name)}\n"
                )
            except (OSError, ValueError):
                pass


def forced_backend(manifest: Table) -> str:
    shipped = [backend["name"] for backend in manifest["backends"]]
    return rules.requested(os.environ.get("WHEELSET_GPU", ""), shipped)


def unusable(manifest: Table, forced: str, reason: str) -> ImportError:
    return ImportError(f"WHEELSET_GPU={forced}, but {manifest['name']} cannot use it: {reason}")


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
        "chosen": chosen,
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
    if forced in reasons:
        raise unusable(manifest, forced, reasons[forced])
    return explain(manifest, None, reasons)


def _noted(result: dict[str, Any]) -> dict[str, Any]:
    if result.get("passing"):
        return {**result, "error": f"{result['error']} (this may pass, so it will be tried again)"}
    return result


def _software(sites: Iterable[str]) -> object:
    """A value that changes with the packages and libraries that a backend may rely on."""
    folders = {*sites, *(p for p in sys.path if isinstance(p, str) and p.endswith("-packages"))}
    installed = sorted([name for f in folders for name in _names(f) if name.endswith(".dist-info")])
    if sys.platform == "win32":
        return sys.version, installed, os.environ.get("PATH")
    return sys.version, installed, drivers.library_path(), drivers.stamp(drivers.LINKER_CACHE)


def _names(folder: str) -> Iterable[str]:
    """A large site-packages is slow to list, and the import system has usually just done so."""
    known = getattr(sys.path_importer_cache.get(folder), "_path_cache", None)
    return known or drivers.listing(folder)
