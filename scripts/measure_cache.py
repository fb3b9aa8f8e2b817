#!/usr/bin/env python3
"""Counts a cache's misses beside a peer's, and checks the miss-ratio curve against real runs.

It rewrites the parts `misses` and `curve` of PERF.md.
"""

from __future__ import annotations

import itertools
import random
import re
import socket
import statistics
import sys
import time
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import (
    DOCUMENT,
    MeasureError,
    around,
    binaries_of,
    find_peers,
    option_parser,
    prose,
    resident_bytes,
    rewrite,
    run,
    running,
    table,
)

POLICY = "allkeys-adaptive"
BATCH = 100
# Roughly what a key costs besides its value.
KEY_BYTES = 70
# A synthetic workload has this many reads for each key that fits.
READS_PER_KEY = 40
TRACE_VALUE_BYTES = 1000
# The cache holds about this share of a trace's keys.
TRACE_SHARE = 0.1
TRACE_READS_PER_MB = 100_000
# The curve is of the latest reads, so it is read after each of this many parts of a workload.
CURVE_PARTS = 10


@dataclass(frozen=True)
class Workload:
    name: str
    keys: Sequence[int]
    # Key k has a value of sizes[k % len(sizes)] bytes.
    sizes: Sequence[int]

    def warm_up(self) -> Sequence[int]:
        return self.keys[: len(self.keys) // 3]

    def counted(self) -> Sequence[int]:
        return self.keys[len(self.keys) // 3 :]

    def cells(self) -> list[str]:
        return [self.name, f"{self.sizes[0]:,}" if len(self.sizes) == 1 else "Mixed"]


@dataclass(frozen=True)
class Result:
    misses: int
    keys: int
    resident: int


def synthetic(memory: int) -> Iterator[Workload]:
    """Three laws of popularity, each as it is, with scans, and with a hot set that moves."""
    chance = random.Random(1)
    mixed = [round(chance.lognormvariate(6, 1)) + 1 for _ in range(1009)]
    for exponent, share, sizes in (0.99, 0.1, [100]), (0.7, 0.2, [1000]), (0.9, 0.02, mixed):
        fitting = int(memory / (statistics.mean(sizes) + KEY_BYTES))
        keys, name = int(fitting / share), f"Zipf {exponent}, {share:.0%} fit"
        weights = list(itertools.accumulate(rank**-exponent for rank in range(1, keys + 1)))
        zipf = array(
            "q", chance.choices(range(keys), cum_weights=weights, k=READS_PER_KEY * fitting)
        )
        yield Workload(name, zipf, sizes)
        period = 5 * fitting
        scans = (keys + at if at % period >= 4 * fitting else key for at, key in enumerate(zipf))
        yield Workload(f"{name}, scans", array("q", scans), sizes)
        shifted = (key + at // (2 * period) * keys for at, key in enumerate(zipf))
        yield Workload(f"{name}, shifting", array("q", shifted), sizes)


def trace(path: Path, memory: int) -> Workload:
    """Copies of its start, side by side with keys of their own, as many as the cache's size needs."""
    numbers: dict[bytes, int] = {}
    keys = [numbers.setdefault(key, len(numbers)) for key in path.read_bytes().split()]
    while keys:
        distinct = max(keys) + 1
        copies = max(1, round(memory / TRACE_VALUE_BYTES / TRACE_SHARE / distinct))
        if copies * len(keys) <= TRACE_READS_PER_MB * (memory >> 20):
            merged = (copy * distinct + key for key in keys for copy in range(copies))
            return Workload(f"{path.stem} × {copies}", array("q", merged), [TRACE_VALUE_BYTES])
        del keys[len(keys) * 3 // 4 :]
    raise MeasureError(f"{path} has no keys")


class Cache:
    def __init__(self, connection: socket.socket, pid: int) -> None:
        self.connection, self.pid = connection, pid

    def exchange(self, requests: bytes) -> bytes:
        self.connection.sendall(requests + b"PING\r\n")
        replies = b""
        while not replies.endswith(b"+PONG\r\n"):
            if not (more := self.connection.recv(1 << 16)):
                raise MeasureError("a server closed the connection")
            replies += more
        return replies.removesuffix(b"+PONG\r\n")

    def call(self, line: str) -> str:
        reply = self.exchange(f"{line}\r\n".encode()).decode()
        if reply.startswith("-"):
            raise MeasureError(f"{line}: {reply}")
        return reply[1:]

    def read_through(self, keys: Sequence[int], sizes: Sequence[int]) -> int:
        """Reads each key and stores those that are missing. Returns how many were."""
        # A read like GET, whose reply is one byte of the value at most.
        read = b"*4\r\n$8\r\nGETRANGE\r\n$16\r\nkey:%012d\r\n$1\r\n0\r\n$1\r\n0\r\n"
        store = b"*3\r\n$3\r\nSET\r\n$16\r\nkey:%012d\r\n"
        values = [b"$%d\r\n%s\r\n" % (size, b"v" * size) for size in sizes]
        is_minium = Path(f"/proc/{self.pid}/comm").read_text().startswith("minium")
        fills, misses = b"", 0
        for start in range(0, len(keys), BATCH):
            batch = tuple(keys[start : start + BATCH])
            replies = self.exchange(fills + read * len(batch) % batch).replace(b"+OK\r\n", b"")
            if b"-" in replies:
                # Redis 8.8 refuses a SET now and then, though it may evict. That key stays a miss.
                if is_minium:
                    raise MeasureError(f"a request was refused: {replies[:100]!r}")
                replies = re.sub(rb"-OOM.*\n", b"", replies)
            is_missing = replies.replace(b"$0\r\n\r\n", b"\1").replace(b"$1\r\nv\r\n", b"\0")
            if len(is_missing) != len(batch):
                raise MeasureError(f"unexpected replies: {replies[:100]!r}")
            missed = dict.fromkeys(itertools.compress(batch, is_missing))
            fills = b"".join([store % key + values[key % len(values)] for key in missed])
            misses += len(missed)
        self.exchange(fills)
        return misses

    def resident(self) -> int:
        # Servers give free pages back a moment after the load ends.
        time.sleep(1)
        return resident_bytes(self.pid)

    def count(self, workload: Workload) -> Result:
        misses = self.read_through(workload.counted(), workload.sizes)
        return Result(misses, int(self.call("DBSIZE")), self.resident())


@contextmanager
def cache(command: list[str], policy: str, maxmemory: int) -> Iterator[Cache]:
    command = [*command, "--maxmemory-policy", policy, "--maxmemory", str(maxmemory)]
    with (
        running(command[0], command) as server,
        socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Cache(connection, server.pid)


def replay(command: list[str], policy: str, maxmemory: int, workload: Workload) -> Result:
    with cache(command, policy, maxmemory) as server:
        server.read_through(workload.warm_up(), workload.sizes)
        return server.count(workload)


def replay_within(command: list[str], resident: int, memory: int, workload: Workload) -> Result:
    """With a `maxmemory` at which it ends up no more resident than that, and nearly as much."""
    start = Workload(workload.name, workload.warm_up(), workload.sizes)
    latest, tries = replay(command, POLICY, memory, start), list[Result]()
    for _ in range(4):
        memory += int(resident * 0.993) - latest.resident
        tries.append(latest := replay(command, POLICY, memory, workload))
        if resident * 0.98 <= latest.resident <= resident:
            break
    fitting = [result for result in tries if result.resident <= resident]
    if not fitting:
        raise MeasureError("minium does not fit in the peer's memory; raise --memory")
    return max(fitting, key=lambda result: result.resident)


def exact_lru(workload: Workload, capacity: int) -> int:
    held, misses = OrderedDict[int, None](), 0
    for keys in workload.warm_up(), workload.counted():
        misses = 0
        for key in keys:
            if key in held:
                held.move_to_end(key)
                continue
            held[key], misses = None, misses + 1
            if len(held) > capacity:
                held.popitem(last=False)
    return misses


def compare(minium: list[str], peer: Path, memory: int, workloads: list[Workload]) -> str:
    def measure(workload: Workload) -> tuple[list[str], float]:
        lru, lfu = (replay([str(peer)], f"allkeys-{it}", memory, workload) for it in ("lru", "lfu"))
        exact, resident = exact_lru(workload, lru.keys), min(lru.resident, lfu.resident)
        own = replay_within(minium, resident, memory, workload)
        change = own.misses / min(lru.misses, lfu.misses, exact) - 1
        misses = (lru.misses, exact, lfu.misses, own.misses)
        row = (
            workload.cells()
            + [f"{resident / 2**20:.1f}, {own.resident / 2**20:.1f}", f"{lru.keys:,}, {own.keys:,}"]
            + [f"{count / len(workload.counted()):.2%}" for count in misses]
            + [f"{change:+.1%}"]
        )
        print(" | ".join(row), file=sys.stderr)
        return row, change

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(measure, workloads))
    mean = statistics.mean(change for _, change in results)
    heading = ["", "Value, bytes", "Resident MB: peer, minium", "Keys: peer, minium"]
    return table(
        [*heading, "LRU", "Exact LRU", "LFU", "minium", "Against the best"],
        [*(row for row, _ in results), ["Mean", *[""] * 7, f"{mean:+.1%}"]],
    )


def check_curve(minium: list[str], policy: str, memory: int, workloads: list[Workload]) -> str:
    def hit_ratios(percent: int, workload: Workload) -> dict[str, float]:
        """The real one, and those expected."""
        command = [*minium, "--miss-ratio-curve", "yes" if percent == 100 else "no"]
        keys, means = workload.counted(), defaultdict[str, float](float)
        with cache(command, policy, memory * percent // 100) as server:
            server.read_through(workload.warm_up(), workload.sizes)
            for part in range(CURVE_PARTS):
                start, end = (len(keys) * it // CURVE_PARTS for it in (part, part + 1))
                server.call("CONFIG RESETSTAT")
                server.read_through(keys[start:end], workload.sizes)
                info = dict(re.findall(r"(\w+):(\S+)", server.call("INFO stats")))
                means["real"] += int(info["keyspace_hits"]) / len(keys)
                for name in filter(lambda name: name.startswith("expected_hit_ratio"), info):
                    means[name] += float(info[name]) / CURVE_PARTS
        return means

    def measure(workload: Workload) -> list[str]:
        runs = {percent: hit_ratios(percent, workload) for percent in (50, 100, 200)}
        row, errors = workload.cells(), []
        for percent, ratios in runs.items():
            expected, real = runs[100][f"expected_hit_ratio_{percent}"], ratios["real"]
            row.append(f"{expected:.1%}, {real:.1%}")
            errors.append(abs(expected - real) * 100)
        row.append(f"{max(errors):.1f}")
        print(" | ".join(row), file=sys.stderr)
        return row

    with ThreadPoolExecutor(2) as pool:
        heading = ["", "Value, bytes", "Half", "The same", "Twice", "Worst error, points"]
        return table(heading, pool.map(measure, workloads))


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--only", choices=["misses", "curve"])
    parser.add_argument("--document", type=Path, default=DOCUMENT)
    parser.add_argument("--memory", type=int, default=16, help="maxmemory, in MB")
    parser.add_argument("--shards", default="1")
    parser.add_argument("--policy", default=POLICY, help="for the curve")
    parser.add_argument("--no-synthetic", action="store_true")
    parser.add_argument("traces", nargs="*", type=Path, help="files with a key on each line")
    options = parser.parse_args()
    if options.no_synthetic and not options.traces:
        parser.error("--no-synthetic needs a trace")
    parts = [options.only] if options.only else ["misses", "curve"]
    for part in parts:
        around(options.document, part)
    peers = find_peers(options.peer) if "misses" in parts else {}
    program, memory = binaries_of(options) / "minium", options.memory << 20
    minium = [str(program), "--shards", options.shards]
    workloads = [] if options.no_synthetic else list(synthetic(memory))
    workloads += [trace(path, memory) for path in options.traces]
    paragraphs = []
    for name, peer in peers.items():
        method = (
            f"The share of reads that miss, in {name} with `maxmemory {options.memory}mb`, and in "
            f"minium with `{POLICY}`, `shards {options.shards}` and no more resident memory."
        )
        paragraphs += [prose(method), compare(minium, peer, memory, workloads)]
    if paragraphs:
        rewrite(options.document, "misses", paragraphs)
    if "curve" in parts:
        method = (
            f"The hit ratio that minium expects with `maxmemory {options.memory}mb`, "
            f"`{options.policy}` and `shards {options.shards}`, and then that of a real run."
        )
        figures = check_curve(minium, options.policy, memory, workloads)
        rewrite(options.document, "curve", [prose(method), figures])


if __name__ == "__main__":
    run(main)
