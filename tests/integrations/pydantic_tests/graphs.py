import asyncio
import itertools
from dataclasses import dataclass, field

from pydantic_graph import GraphBuilder, reduce_list_append

import resumable


@dataclass
class State:
    count: int = 0
    items: list = field(default_factory=list)
    table: dict = field(default_factory=dict)


class Down(Exception):
    pass


def fail_once():
    failures = [Down()]

    def fail():
        if failures:
            raise failures.pop()

    return fail


def builder():
    return GraphBuilder(name="app", state_type=object, input_type=object, output_type=object)


def line(*functions):
    g = builder()
    steps = [g.step(one) if callable(one) else one for one in functions]
    for one, other in itertools.pairwise([g.start_node, *steps, g.end_node]):
        g.add_edge(one, other)
    return g.build()


def fan(work, reducer=reduce_list_append, source=None):
    g = builder()
    step, join = g.step(work), g.join(reducer, initial_factory=list)
    first = g.stream(source) if source else g.start_node
    if source:
        g.add_edge(g.start_node, first)
    g.add_mapping_edge(first, step)
    g.add(g.edge_from(step).to(join), g.edge_from(join).to(g.end_node))
    return g.build()


def play(graph, id="a", **options):
    async def main():
        async with resumable.run(id):
            return await graph.run(**options)

    return asyncio.run(main())
