"""Whether a function leads somewhere whatever a CPU test in it could say."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from wheelset.steps.audit.dispatch.features import Features, Proof
from wheelset.steps.audit.dispatch.run import Lead, Run


def is_reached(run: Run, lead: Lead, fact: Proof, features: Features, lost: bool) -> bool:
    """Whether the run takes `lead` on a machine that lacks `fact`.

    If answers were `lost`, any branch on an unknown value may be a CPU test. The lead must then be
    within reach on both sides of it, unless one side never returns. A test of another feature may
    then be one whose meaning was lost in part.
    """

    def lacks(proof: Proof) -> bool:
        return proof == 0 or (proof > 0 and not lost and not features.usually(proof) & fact)

    before: dict[int, list[int]] = defaultdict(list)
    for block, successors in run.flow.items():
        for successor in (each for each, proof in successors.items() if lacks(proof)):
            before[successor].append(block)
    goals = {block for block, proof in run.leads[lead].items() if lacks(proof)}
    returning = _leading_to(run.exits | goals, before, set())
    doubted = run.opaque - goals if lost or run.vague else set()
    avoided: set[int] = set()
    while -1 in (leading := _leading_to(goals, before, avoided)):
        turning_away = {
            block
            for block in doubted & leading
            if any(each in returning and each not in leading for each in run.flow[block])
            or block in run.exits
        }
        if not turning_away:
            return True
        avoided |= turning_away
    return False


def _leading_to(
    goals: Iterable[int], before: Mapping[int, list[int]], avoided: set[int]
) -> set[int]:
    found, waiting = set(goals), list(goals)
    while waiting:
        fresh = set(before.get(waiting.pop(), ())) - found - avoided
        found |= fresh
        waiting += fresh
    return found
