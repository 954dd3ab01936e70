"""The statistics behind `tune`, `min-speedup` and the report."""

import itertools
import random

import pytest

from wheelset.formats import timings
from wheelset.planning import catalogue
from wheelset.steps.verify import timing

V1, V2, AVX, V3, VNNI, V4 = (
    "x86-64" + each for each in ("", "-v2", "-v2-avx", "-v3", "-v3-vnni", "-v4")
)


def kept(seconds, wanted=None):
    samples = {level: {"work": times} for level, times in seconds.items()}
    found = timings.compare(samples, catalogue.builtin(), wanted)
    return {level: each.below for level, each in found.items() if each.pays}


@pytest.mark.parametrize(("count", "ranks"), [(1, (1, 1)), (7, (1, 7)), (9, (2, 8)), (20, (6, 15))])
def test_the_interval_has_the_ranks_of_the_sign_test(count, ranks):
    estimate = timings.Estimate.of(range(count, 0, -1))
    assert (estimate.low, estimate.high) == ranks


def test_a_level_is_compared_with_the_best_kept_level_that_it_includes():
    seconds = {V1: [100], V2: [97], AVX: [94], V3: [120], VNNI: [50], V4: [80]}
    assert kept(seconds) == {AVX: V1, VNNI: AVX, V4: AVX}
    assert kept(seconds, wanted=1.5) == {VNNI: V1}


def test_a_gain_within_the_spread_is_none():
    assert kept({V1: [10, 10, 10], V3: [8, 8, 11]}) == {}
    assert kept({V1: [10, 10, 14], V3: [8, 8, 11]}) == {V3: V1}


def test_the_answer_holds_on_a_noisy_machine():
    numbers = random.Random(0)
    truth = {V1: 100, V2: 101, AVX: 98, V3: 80, V4: 81}

    def timer(seconds):
        def once():
            stall = numbers.choice([1, 1, 1, 1, 1.6])
            return {"work": seconds * stall * numbers.uniform(1, 1.04)}

        return once

    for _ in range(20):
        timers = {level: timer(seconds) for level, seconds in truth.items()}
        samples = timing.measure(timers, timing.TO_DECIDE, catalogue.builtin(), None)
        assert kept({level: each["work"] for level, each in samples.items()}) == {V3: V1}


def test_rounds_alternate_and_leave_out_what_fails():
    order, answers = [], itertools.chain([{"work": 1}], itertools.repeat(None))
    timers = {name: lambda name=name: order.append(name) or {"work": 1} for name in (V1, V3)}
    timers["old"] = lambda: next(answers)
    samples = timing.measure(timers, timing.Rounds(3, 3, 0), catalogue.builtin(), None)
    assert order == [V1, V3, V3, V1, V1, V3]
    assert list(samples) == [V1, V3]
