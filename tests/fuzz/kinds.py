"""The kinds of program that the fuzzer draws. Most come from the generators of the property tests."""

import random
from collections.abc import Callable
from typing import NamedTuple

from tests import programs
from tests.auto import pipelines, products
from tests.fuzz.case import Case
from tests.fuzz.functions import random_functions
from tests.fuzz.idioms import random_idioms
from tests.fuzz.kernels import random_formula, random_kernel
from tests.fuzz.networks import random_network
from tests.graphs import random_graphs
from tests.memory import programs as memory
from tests.passes import footprints
from tests.schedule import chains, reductions, stages
from tests.schedule.test_random_schedules import random_nests


class Kind(NamedTuple):
    make: Callable[[int], Case]
    #: Its share of the cases, which is smaller for those that cost more.
    weight: float
    #: The chance that a case is scheduled first.
    scheduled: float = 0
    #: The chance that one of its loads gets an odd index.
    twisted: float = 0


def _integers(generator, **options):
    return lambda seed: Case(*generator(seed)[:2], **{"values": "awkward"} | options)


def _nests(seed):
    text, inputs = random_nests(seed)
    return Case(text, values="awkward", **inputs)


def _chains(seed):
    text, sizes = chains.random_chain(seed)
    if seed % 2 and "scope" not in text:
        text = text.replace("for t in range(2):", "t: T.int32 = -1\n    while t < 1:\n        t += 1")
    return Case(text, sizes, values="awkward")


def _stencils(seed):
    strict = seed % 3 == 0
    return Case(
        *pipelines.random_pipeline(seed), values="awkward" if strict else "whole", strict_float=strict
    )


def _products(seed):
    text, sizes = products.random_case(random.Random(seed))
    return Case(text, sizes, values="whole", strict_float=seed % 5 == 0, is_large=all(sizes.values()))


def _memory(seed):
    return Case(memory.random_program(seed), libs=lambda: memory.Npu().kernels)


def _graphs(seed):
    names = ["x", *(f"f{number}" for number in range(random_graphs.FLAGS))]
    given = dict(zip(names, random_graphs.random_inputs(seed, 0), strict=True))
    constants = tuple(name for name in names if random.Random(f"{seed}{name}").random() < 0.2)
    text = random_graphs.random_graph(seed, steps=2 + seed % 7)
    return Case(text, given=given, libs=random_graphs.LIBS.copy, constants=constants)


KINDS = {
    "formulas": Kind(random_formula, 33),
    "functions": Kind(random_functions, 3),
    "idioms": Kind(random_idioms, 12),
    "kernels": Kind(random_kernel, 27, 0.2),
    "loops": Kind(_integers(programs.random_program), 1.5, 0.4),
    "nests": Kind(_nests, 2, 0.9),
    "chains": Kind(_chains, 2.5, 0.8),
    "sharing": Kind(_integers(stages.shared_buffers), 1.5, 0.7),
    "reductions": Kind(_integers(reductions.random_reduction), 7, 0.7),
    "footprints": Kind(_integers(footprints.random_footprints, values="usual", libs=footprints.LIBS.copy), 2),
    "memory": Kind(_memory, 0.5),
    "stencils": Kind(_stencils, 2, 0.25, twisted=0.4),
    "products": Kind(_products, 1.5, 0.1, twisted=0.4),
    "graphs": Kind(_graphs, 1),
    "networks": Kind(random_network, 3.5, twisted=0.3),
}
