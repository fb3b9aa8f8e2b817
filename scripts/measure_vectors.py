#!/usr/bin/env python3
"""Measure recall, queries per CPU second and memory of a vector set beside Redis 8's.

It rewrites that part of PERF.md, takes about four minutes, and needs taskset and 1 GB of memory.
"""

from __future__ import annotations

import argparse
import math
import random
import socket
import sys
import time
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from operator import add, mul
from pathlib import Path
from typing import Any

from lab import (
    DOCUMENT,
    MeasureError,
    Server,
    build,
    find_peers,
    pinned,
    prose,
    rewrite,
    run,
    running,
    table,
    two_cores,
)

VECTORS, DIMENSIONS, CLUSTERS, QUERIES = 100_000, 384, 100, 1000
NEAREST = 10
# The true neighbours are sought among this many of the nearest after quantization.
SHORTLIST = 30
EFFORTS = [10, 16, 24, 40, 64, 100, 160, 250, 400]
RECALLS = [0.9, 0.95, 0.97]
PIPELINE = 50

Word = bytes | str | int


class Connection:
    def __init__(self, server: Server) -> None:
        self.socket = socket.create_connection(("127.0.0.1", server.port))
        self.input = self.socket.makefile("rb")

    def read(self) -> Any:
        line = self.input.readline()
        kind, text = line[:1], line[1:-2]
        if kind == b"*":
            return [self.read() for _ in range(int(text))]
        if kind == b"$":
            return self.input.read(int(text) + 2)[:-2]
        if kind in (b"-", b""):
            raise MeasureError(text.decode() or "the server closed the connection")
        return text

    def call_all(self, commands: Iterable[Sequence[Word]]) -> list[Any]:
        replies: list[Any] = []
        rest = iter(commands)
        while batch := list(islice(rest, PIPELINE)):
            self.socket.sendall(b"".join(map(encoded, batch)))
            replies += [self.read() for _ in batch]
        return replies

    def call(self, *words: Word) -> Any:
        return self.call_all([words])[0]

    def info(self, field: str) -> int:
        return int(self.call("INFO").split(f"\n{field}:".encode())[1].split()[0])


def encoded(command: Sequence[Word]) -> bytes:
    words = [word if isinstance(word, bytes) else str(word).encode() for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(it), it) for it in words)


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
) -> list[set[bytes]]:
    def nearest(query: array[float], names: list[bytes]) -> set[bytes]:
        def similarity(name: bytes) -> float:
            vector = array("f", vectors[int(name)])
            return float(sum(map(mul, query, vector))) / math.hypot(*vector)

        return set(sorted(names, key=similarity)[-NEAREST:])

    found = connection.call_all(
        ["VSIM", "set", "FP32", query, "COUNT", SHORTLIST, "TRUTH"] for query in queries
    )
    return [nearest(array("f", query), names) for query, names in zip(queries, found, strict=True)]


def cpu_seconds(server: Server) -> float:
    """From the process's own clock, which counts threads that have ended too."""
    return time.clock_gettime(~server.pid << 3 | 2)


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
        self.truth: list[set[bytes]] = []

    def point(self, server: Server, connection: Connection, options: list[Word]) -> Point:
        def once() -> Point:
            start = cpu_seconds(server)
            found = connection.call_all(["VSIM", "set", "FP32", q, *options] for q in self.queries)
            rate = QUERIES / (cpu_seconds(server) - start)
            pairs = zip(self.truth, found, strict=True)
            hits = sum(len(truth.intersection(names)) for truth, names in pairs)
            return Point(hits / QUERIES / NEAREST, rate)

        best = max((once() for _ in range(3)), key=lambda point: point.rate)
        print(server.name, *options, best, file=sys.stderr)
        return best

    def measure(self, server: Server, saves: bool) -> Result:
        connection, build_seconds = Connection(server), None
        while connection.info("loading"):
            time.sleep(0.1)
        if int(connection.call("VCARD", "set")) != VECTORS:
            start = cpu_seconds(server)
            connection.call_all(["VADD", "set", "FP32", v, n] for n, v in enumerate(self.vectors))
            build_seconds = cpu_seconds(server) - start
            print(server.name, f"built in {build_seconds:.1f} CPU seconds", file=sys.stderr)
            if saves:
                connection.call("SAVE")
        used_memory, resident = connection.info("used_memory"), connection.info("used_memory_rss")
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="append", default=[], help="a Redis 8 server")
    parser.add_argument("--binaries", type=Path, help="a directory with minium")
    parser.add_argument("--keep", type=Path, help="a directory that keeps the peers' sets")
    parser.add_argument("--print", action="store_true", help="leave PERF.md as it is")
    options = parser.parse_args()
    peers, (cpu, _) = find_peers(options.peer), two_cores()
    servers = {"minium": pinned(cpu, (options.binaries or build()).absolute() / "minium")}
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
