"""What `tune` found, as text and as JSON."""

from collections.abc import Iterator, Sequence

from wheelset.formats import timings
from wheelset.formats.results.verify import ORDINARY
from wheelset.formats.timings import Comparison, Estimate
from wheelset.pipeline.tune.result import PUBLISHED, Peer, Tuning
from wheelset.steps.gate import report
from wheelset.steps.gate.report.view import size


def text(tuning: Tuning) -> str:
    baseline = tuning.samples[tuning.levels[0]]
    rows = [["level", "result", "against ordinary", "reason"]]
    for level in tuning.levels:
        (is_kept, reason), gain = tuning.decision(level), tuning.gain(level)
        rows.append(
            [level, "keep" if is_kept else "drop", f"{gain.value:.2f}x" if gain else "-", reason]
        )
    times = [["time", *baseline]]
    for name, samples in tuning.samples.items():
        each = map(samples.get, baseline)
        times.append([name, *(Estimate.of(own).as_time() if own else "-" for own in each)])
    rounds = max(map(len, baseline.values()))
    method = f"Medians of {rounds} interleaved rounds, with their spread."
    if tuning.by_tests:
        method += " The tests' time includes Python's own; a benchmark() can show finer gains."
    return "\n".join(
        [*_summary(tuning), "", *report.table(rows), "", *report.table(times), "", method]
    )


def data(tuning: Tuning, cpu: Sequence[str]) -> dict[str, object]:
    def level(name: str) -> dict[str, object]:
        is_kept, reason = tuning.decision(name)
        gains = {f"against_{peer}": tuning.gain(name, peer) for peer in (ORDINARY, PUBLISHED)}
        return {"keep": is_kept, "reason": reason, **gains}

    return {
        "cpu": cpu,
        "summary": list(_summary(tuning)),
        "levels": {name: level(name) for name in tuning.levels},
        "size": tuning.size_after,
        **{name: peer if isinstance(peer, Peer) else None for name, peer in tuning.peers.items()},
        "samples": tuning.samples,
    }


def _summary(tuning: Tuning) -> Iterator[str]:
    yield from _verdict(tuning)
    timed = {name: tuning.samples[name] for name in tuning.kept if name in tuning.samples}
    yield from timings.losses(timed, tuning.samples.get(ORDINARY, {}))
    yield from _gap(tuning)
    for level, reason in tuning.unshippable.items():
        if (found := tuning.comparisons.get(level)) and found.pays:
            figure = f"{found.gain.as_ratio()} of {found.below}"
            yield f"{level} runs at {figure}, but would not ship: {reason}."
    if untimed := [name for name in tuning.kept if name not in timed]:
        yield f"Kept because this machine cannot time them: {', '.join(untimed)}."
    yield from _costs(tuning)
    for name in tuning.peers:
        yield from _against(tuning, name)


def _verdict(tuning: Tuning) -> Iterator[str]:
    best, baseline = tuning.best, tuning.levels[0]
    over = ORDINARY if tuning.gain(best) else baseline
    reference, gain = "the ordinary wheel" if over == ORDINARY else over, tuning.gain(best, over)
    if gain is None or (not tuning.comparisons and tuning.kept[1:]):  # no level could be timed
        return
    found, figure = Comparison(over, gain, timings.NOISE), f"{best} runs at {gain.as_ratio()}"
    kept = [each for name, each in tuning.comparisons.items() if name in tuning.kept]
    if kept and found.pays:
        yield f"Variants are worth shipping: {figure} of {reference}."
    elif any(each.pays for each in kept):
        gain_words = f"is {timings.TOO_NOISY}" if found.is_too_noisy else "is no gain"
        yield (
            f"{figure} of {reference}, which {gain_words}. The variants keep up with that "
            f"wheel, and {baseline} alone would not."
            if not tuning.is_slow(best)
            else f"The best level, {figure} of {reference}."
        )
    elif kept:
        yield f"This machine is {timings.TOO_NOISY}: {figure} of {reference}."
    else:
        yield f"Variants are not worth adopting: no level that ships is faster than {baseline}."


def _gap(tuning: Tuning) -> Iterator[str]:
    best, used = tuning.best, ", ".join(tuning.tried_features)
    fast = [name for name in tuning.levels if tuning.gain(name) and not tuning.is_slow(name)]
    if used and fast:
        closing = min(fast, key=lambda name: (name not in tuning.kept, name.count("+")))
        yield f"The ordinary wheel also uses {used}. The level {closing} closes the gap."
    elif tuning.is_slow(best) and not fast:
        tried = f", not even {used}" if used else ""
        yield (
            f"No CPU feature closes the gap{tried}. If the ordinary build has -march=native, it "
            "is also tuned for this CPU: try an -mtune for your users' CPUs in `flags`."
        )


def _costs(tuning: Tuning) -> Iterator[str]:
    choices = [("All levels", tuning.levels, tuning.size_before)]
    if tuning.kept != tuning.levels:
        choices.append(("Kept levels", tuning.kept, tuning.size_after))
    for title, levels, core in choices:
        seconds = sum(tuning.family.build_seconds.get(level, 0) for level in levels)
        ratio = f"{core / tuning.family.ordinary_size:.1f} times the ordinary wheel"
        yield f"{title}: {size(core)}, {ratio}; built in {timings.duration(seconds)}."


def _against(tuning: Tuning, name: str) -> Iterator[str]:
    peer, gain = tuning.peers[name], tuning.gain(tuning.best, name)
    if isinstance(peer, str):
        yield from [f"No comparison with the {name} wheel: {peer}."] if peer else []
        return
    if peer.differences:
        yield f"check() gives other results than the {name} wheel: {'; '.join(peer.differences)}."
    if peer.failure:
        yield f"The {name} wheel failed here: {peer.failure}."
    if name == PUBLISHED and gain:
        ratio = f"{tuning.size_after / peer.size:.1f} times its size"
        yield f"Against {peer.filename}: {gain.as_ratio()} of its speed, at {ratio}."
        if gain.high < timings.SLOWEST:
            yield "The published wheel is faster. Compare its compiler and flags with this build's."
