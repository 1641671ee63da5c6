"""Print the machine's peak of float32 matrix products, on all cores, as JSON.

Each core repeats a product that fits its cache, by NumPy's BLAS and by nncli. The faster counts.
"""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nncli.engine.arena import aligned_zeros
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.ir import ops
from nncli.ir.graph import Graph, Input
from nncli.ir.types import Type

SIDE = 192


def product(engine):
    a, b = (Input(name, Type((SIDE, SIDE), "float32"))() for name in "ab")
    *factors, out = (aligned_zeros(SIDE * SIDE, "float32") for _ in range(3))
    for factor in factors:
        factor[:] = np.random.default_rng(0).normal(size=len(factor))
    return Engine(engine).compile(Graph((a, b), (ops.matmul(a, b),)), 1).bind(factors, [out], 1)


def flops(run):
    seconds = []
    for _ in range(5000):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return 2 * SIDE**3 / np.percentile(seconds, 10)


def main():
    cores = len(os.sched_getaffinity(0))
    with thread_limit(1), ThreadPoolExecutor(cores) as pool:
        totals = [
            sum(pool.map(flops, [product(engine) for _ in range(cores)]))
            for engine in ("numpy", "fused")
        ]
    print(json.dumps({"flops": max(totals)}))


if __name__ == "__main__":
    main()
