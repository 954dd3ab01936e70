"""Searching backwards from an instruction, for a route on which a fact is unproven.

A function that is not interpreted proves nothing, and leads to all that it refers to. So one that
uses the CPU's answers is interpreted when the search comes to it.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from wheelset.steps.audit.dispatch.detection import Detection
from wheelset.steps.audit.dispatch.features import Proof
from wheelset.steps.audit.dispatch.graph import Edge, Graph, Kind
from wheelset.steps.audit.dispatch.run import Lead, Run
from wheelset.steps.audit.trace import Region

InFunction = tuple[Region, str]
"""A function, and an instruction set that it uses."""
Place = int | Run | InFunction
"""A node of the graph, a function with the arguments of one call, or the goal of a route."""


class Step(NamedTuple):
    """How one place leads to the next."""

    source: int | Run
    run: Run | None = None
    """The source's run, if it was interpreted. `lead` is then the way that it takes."""
    lead: Lead | None = None

    @property
    def proofs(self) -> list[Proof]:
        """What is proven at each place in the function that takes this step."""
        return [*self.run.leads[self.lead].values()] if self.run and self.lead else [0]


@dataclass
class Query:
    entries: Container[int | Run]
    is_open: Callable[[Step], bool]
    interprets_all: bool = False
    """Whether every function on the route must be interpreted."""
    dead_ends: dict[Place, bool] = field(default_factory=dict)
    """The places that no route leads to, and whether a closed step is the reason."""


class Routes:
    def __init__(self, graph: Graph, detection: Detection) -> None:
        self._graph, self._detection, self._program = graph, detection, detection.program
        self.runs: dict[int | Run, Run] = {}
        self._steps: dict[Place, dict[int | Run, list[Step]]] = defaultdict(dict)
        """The steps that the runs take, by where they lead and by their source."""
        self._jumps, self._falls_out = cache(self._program.jumps), cache(self._program.falls_out)
        for region, run in detection.runs.items():
            self._add(graph.node_at(region.address), run)

    def find(self, goal: InFunction, query: Query) -> list[Step] | None:
        """The open steps from an entry to the goal. The search is depth-first."""
        seen: set[Place] = {goal}
        route: list[Step] = []
        choices, is_guarded = [self._steps_into(goal, query)], False
        while choices:
            step = next(choices[-1], None)
            if step is None:
                del choices[-1], route[-1:]
            elif step.source in query.dead_ends:
                is_guarded |= query.dead_ends[step.source] or not query.is_open(step)
            elif step.source in seen:
                continue
            elif not query.is_open(step):
                is_guarded = True
            elif step.source in query.entries:
                return [step, *reversed(route)]
            else:
                seen.add(step.source)
                route.append(step)
                choices.append(self._steps_into(step.source, query))
        query.dead_ends |= dict.fromkeys(seen, is_guarded)
        return None

    def region_of(self, step: Step) -> Region | None:
        """None if a table takes the step."""
        source = step.source
        return source.region if isinstance(source, Run) else self._graph.region_of(source)

    def _steps_into(self, place: Place, query: Query) -> Iterator[Step]:
        for source, needs_run in self._sources(place):
            region = self._graph.region_of(source)
            if not region:
                yield Step(source)
                continue
            needs_run = needs_run or query.interprets_all or region in self._detection.users
            for node in (source, source + 1):
                if needs_run:
                    self._interpret(node, region)
                if node in self.runs:
                    yield from self._steps[place].get(node, ())
                elif not query.interprets_all:
                    yield Step(node)
        for steps in list(self._steps[place].values()):
            yield from steps

    def _sources(self, place: Place) -> Iterator[tuple[int, bool]]:
        """The functions and tables that may lead to a place, and whether only a run can tell."""
        graph, program = self._graph, self._program
        if isinstance(place, tuple):
            yield graph.node_at(place[0].address), False
        if not isinstance(place, int):
            return
        region = graph.region_of(place)
        is_kernel = region in program.hits
        for edge in filter(self._is_real, graph.edges_into(place)):
            # A pointer may be misread, or only be compared with the kernel that was chosen.
            is_pointer = edge.kind == Kind.POINTER
            yield edge.source, is_pointer and (is_kernel or not program.surely_names(edge.site))
        before = program.region_at(region.address - 1) if region and not place & 1 else None
        if region and before and (self._falls_out(before) or program.is_funclet(region)):
            yield place - 2, False

    def _is_real(self, edge: Edge) -> bool:
        return edge.kind != Kind.JUMP or self._jumps(edge.site, edge.target)

    def _interpret(self, node: int, region: Region) -> None:
        if node not in self.runs and (run := self._detection.try_run(region, bool(node & 1))):
            self._add(node, run)

    def _add(self, source: int | Run, run: Run) -> None:
        if source in self.runs:
            return
        self.runs[source] = run
        for lead in run.leads:
            for place in self._places(run, lead):
                self._steps[place].setdefault(source, []).append(Step(source, run, lead))
            if isinstance(lead.target, Run):
                self._add(lead.target, lead.target)

    def _places(self, run: Run, lead: Lead) -> list[Place]:
        program, (target, how) = self._program, lead
        if not isinstance(target, int):
            return [(run.region, target) if isinstance(target, str) else target]
        if how == "call":
            return [self._graph.node_at(target)]
        targets = [target]
        # On Arm, GCC reaches several tables from one base, so the index takes them for one.
        if program.code.arch == "aarch64" and not program.region_at(target):
            whole = program.object_at(target)
            inner = sorted(t for t, _ in run.leads if isinstance(t, int) and t in whole[1:])
            if inner:
                end = next((each for each in inner if each > target), whole.stop)
                slots = slice(*program.slots.searchsorted((target, end)))
                targets = program.pointees[slots].tolist()
        return [node for node in map(self._graph.node_at, targets) if not node & 1]
