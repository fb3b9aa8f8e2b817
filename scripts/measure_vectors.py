#!/usr/bin/env python3
"""Measure recall, queries per CPU second and memory of a vector set beside Redis 8's.

It rewrites that part of PERF.md, takes about four minutes, and needs taskset and 1 GB of memory.
"""

from __future__ import annotations

import math
import random
import sys
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from operator import add, mul
from pathlib import Path

from connection import Connection, Request, Word
from lab import (
    DOCUMENT,
    Server,
    binaries_of,
    cpu_ns,
    find_peers,
    option_parser,
    pinned,
    prose,
    rewrite,
    run,
    running,
    table,
    two_cores,
    wait_until,
)

VECTORS, DIMENSIONS, CLUSTERS, QUERIES = 100_000, 384, 100, 1000
NEAREST = 10
# The true neighbours are sought among this many of the nearest after quantization.
SHORTLIST = 30
EFFORTS = [10, 16, 24, 40, 64, 100, 160, 250, 400]
RECALLS = [0.9, 0.95, 0.97]
PIPELINE = 50


def clustered(count: int) -> list[bytes]:
    """Vectors that are a centre plus noise, both normal and of the same variance."""
    chance = random.Random(1)
    centres = [[chance.gauss(0, 1) for _ in range(DIMENSIONS)] for _ in range(CLUSTERS)]
    # Windows at different offsets are uncorrelated, and far quicker to take than fresh numbers.
    noise = [chance.gauss(0, 1) for _ in range(8 * count + DIMENSIONS)]
    return [
        array("f", map(add, chance.choice(centres), noise[at : at + DIMENSIONS])).tobytes()
        for at in chance.sample(range(8 * count), count)
    ]


def true_neighbours(
    connection: Connection, vectors: list[bytes], queries: list[bytes]
) -> list[set[str]]:
    def nearest(query: array[float], names: list[str]) -> set[str]:
        def similarity(name: str) -> float:
            vector = array("f", vectors[int(name)])
            return float(sum(map(mul, query, vector))) / math.hypot(*vector)

        return set(sorted(names, key=similarity)[-NEAREST:])

    found = connection.call_all(
        (["VSIM", "set", "FP32", query, "COUNT", SHORTLIST, "TRUTH"] for query in queries), PIPELINE
    )
    return [nearest(array("f", query), names) for query, names in zip(queries, found, strict=True)]


def cpu_seconds(server: Server) -> float:
    return cpu_ns(server.pid) / 1e9


@dataclass(frozen=True)
class Point:
    recall: float
    rate: float


@dataclass(frozen=True)
class Result:
    default: Point
    curve: list[Point]
    used_memory: int
    resident: int
    # None if the set came from a file.
    build_seconds: float | None

    def rate_at(self, recall: float) -> float | None:
        for low, high in pairwise(self.curve):
            if low.recall < recall <= high.recall:
                share = (recall - low.recall) / (high.recall - low.recall)
                return float(low.rate * (high.rate / low.rate) ** share)
        return None


class Lab:
    def __init__(self) -> None:
        points = clustered(VECTORS + QUERIES)
        self.vectors, self.queries = points[:VECTORS], points[VECTORS:]
        self.truth: list[set[str]] = []

    def point(self, server: Server, connection: Connection, options: list[Word]) -> Point:
        requests: list[Request] = [["VSIM", "set", "FP32", it, *options] for it in self.queries]

        def once() -> Point:
            start = cpu_seconds(server)
            found = connection.call_all(requests, PIPELINE)
            rate = QUERIES / (cpu_seconds(server) - start)
            pairs = zip(self.truth, found, strict=True)
            hits = sum(len(truth.intersection(names)) for truth, names in pairs)
            return Point(hits / QUERIES / NEAREST, rate)

        best = max((once() for _ in range(3)), key=lambda point: point.rate)
        print(server.name, *options, best, file=sys.stderr)
        return best

    def measure(self, server: Server, saves: bool) -> Result:
        connection, build_seconds = Connection(server.port), None
        wait_until(lambda: connection.info()["loading"] == "0", "the set is loaded")
        if connection.call("VCARD set") != VECTORS:
            start = cpu_seconds(server)
            numbered = enumerate(self.vectors)
            connection.call_all((["VADD", "set", "FP32", it, n] for n, it in numbered), PIPELINE)
            build_seconds = cpu_seconds(server) - start
            print(server.name, f"built in {build_seconds:.1f} CPU seconds", file=sys.stderr)
            if saves:
                connection.call("SAVE")
        used_memory, resident = (
            int(connection.info()[it]) for it in ("used_memory", "used_memory_rss")
        )
        self.truth = self.truth or true_neighbours(connection, self.vectors, self.queries)
        # Without NOTHREAD, Redis starts a thread for each query, which costs it more.
        curve = [self.point(server, connection, ["NOTHREAD", "EF", effort]) for effort in EFFORTS]
        default = self.point(server, connection, ["NOTHREAD"])
        return Result(default, curve, used_memory, resident, build_seconds)


def report(results: dict[str, Result]) -> list[str]:
    def row(label: str, figures: Iterable[float | None], form: str) -> list[str]:
        return [label, *("" if figure is None else format(figure, form) for figure in figures)]

    each = results.values()
    rows = [
        row(f"Recall at {NEAREST}, by default", (it.default.recall for it in each), ".3f"),
        row("Queries per CPU second, by default", (it.default.rate for it in each), ",.0f"),
        *(
            row(f"The same at a recall of {recall}", (it.rate_at(recall) for it in each), ",.0f")
            for recall in RECALLS
        ),
        row("`used_memory`, MB", (it.used_memory / (1 << 20) for it in each), ".0f"),
        row("Resident memory, MB", (it.resident / (1 << 20) for it in each), ".0f"),
        row("CPU seconds to build", (it.build_seconds for it in each), ".0f"),
    ]
    setting = (
        f"One set of {VECTORS:,} vectors of {DIMENSIONS} dimensions in {CLUSTERS} clusters, added "
        f"with VADD's defaults. {QUERIES:,} other vectors of the same clusters are the queries, "
        "sent with NOTHREAD. Recall is against the nearest vectors before quantization. Rates at a "
        "given recall are interpolated between values of EF."
    )
    return [prose(setting), table(["", *results], rows)]


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--keep", type=Path, help="a directory that keeps the peers' sets")
    parser.add_argument("--print", action="store_true", help="leave PERF.md as it is")
    options = parser.parse_args()
    peers, (cpu, _) = find_peers(options.peer), two_cores()
    servers = {"minium": pinned(cpu, binaries_of(options) / "minium")}
    servers["minium"] += ["--shards", "1"]
    for name, program in peers.items():
        servers[name] = pinned(cpu, program)
        if options.keep:
            file = name.replace(" ", "-") + ".rdb"
            servers[name] += ["--dir", str(options.keep.absolute()), "--dbfilename", file]
    lab, results = Lab(), {}
    for name, command in servers.items():
        with running(name, command) as server:
            results[name] = lab.measure(server, saves=name in peers and bool(options.keep))
    if options.print:
        print(*report(results), sep="\n\n")
    else:
        rewrite(DOCUMENT, "vectors", report(results))


if __name__ == "__main__":
    run(main)
