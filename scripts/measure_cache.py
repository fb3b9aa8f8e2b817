#!/usr/bin/env python3
"""Counts a cache's misses beside its peers', and checks the miss-ratio curve against real runs."""

from __future__ import annotations

import argparse
import itertools
import random
import re
import socket
import statistics
import sys
import time
from array import array
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import MeasureError, build, find_peers, prose, resident_bytes, run, running, table

POLICY = "allkeys-adaptive"
BATCH = 50
VALUE_BYTES = 100
TRACE_VALUE_BYTES = 1000
# The cache holds about this share of a trace's keys.
TRACE_SHARE = 0.1
TRACE_READS_PER_MB = 100_000


@dataclass(frozen=True)
class Workload:
    name: str
    keys: Sequence[int]
    value_bytes: int


@dataclass(frozen=True)
class Result:
    misses: int
    keys: int
    resident: int


def synthetic(memory: int) -> Iterator[Workload]:
    """Zipf over five times the keys that fit; the same with scans; and with a moving hot set."""
    keys, chance = 5 * memory // (VALUE_BYTES + 60), random.Random(1)
    weights = list(itertools.accumulate(rank**-0.99 for rank in range(1, keys + 1)))
    zipf = array("q", chance.choices(range(keys), cum_weights=weights, k=6 * keys))
    yield Workload("Zipf 0.99", zipf, VALUE_BYTES)
    period = len(zipf) // 12
    scans = (keys + at if at % period >= period * 0.8 else key for at, key in enumerate(zipf))
    yield Workload("A fifth in scans", array("q", scans), VALUE_BYTES)
    shifted = (key + at // (3 * period) * keys for at, key in enumerate(zipf))
    yield Workload("Shifting three times", array("q", shifted), VALUE_BYTES)


def trace(path: Path, memory: int) -> Workload:
    """Copies of its start, side by side with keys of their own, as many as the cache's size needs."""
    numbers: dict[bytes, int] = {}
    keys = [numbers.setdefault(key, len(numbers)) for key in path.read_bytes().split()]
    while keys:
        distinct = max(keys) + 1
        copies = max(1, round(memory / TRACE_VALUE_BYTES / TRACE_SHARE / distinct))
        if copies * len(keys) <= TRACE_READS_PER_MB * (memory >> 20):
            merged = (copy * distinct + key for key in keys for copy in range(copies))
            return Workload(f"{path.stem}, {copies} copies", array("q", merged), TRACE_VALUE_BYTES)
        del keys[len(keys) * 3 // 4 :]
    raise MeasureError(f"{path} has no keys")


class Cache:
    def __init__(self, connection: socket.socket, pid: int) -> None:
        self.connection, self.replies, self.pid = connection, connection.makefile("rb"), pid

    def call(self, line: str) -> str:
        self.connection.sendall(f"{line}\r\n".encode())
        reply = self.replies.readline()
        if reply[:1] not in (b"+", b":", b"$"):
            raise MeasureError(f"{line}: {reply!r}")
        return (self.replies.read(int(reply[1:]) + 2) if reply[:1] == b"$" else reply[1:]).decode()

    def read_through(self, keys: Sequence[int], value_bytes: int) -> int:
        """Reads each key and stores those that are missing. Returns how many were."""
        store = b"*3\r\n$3\r\nSET\r\n$16\r\nkey:%012d\r\n$" + b"%d\r\n" % value_bytes
        value, misses = b"v" * value_bytes + b"\r\n", 0
        # Large batches of large values would count as memory.
        size = max(1, min(BATCH, 100_000 // value_bytes))
        for start in range(0, len(keys), size):
            batch = keys[start : start + size]
            # A read like GET, whose reply is one byte of the value at most.
            self.connection.sendall(b"".join(b"GETRANGE key:%012d 0 0\r\n" % key for key in batch))
            missed = dict[int, None]()
            for key in batch:
                if self.replies.readline() == b"$0\r\n":
                    missed[key] = None
                self.replies.readline()
            self.connection.sendall(b"".join(store % key + value for key in missed))
            refusals = {self.replies.readline() for _ in missed} - {b"+OK\r\n"}
            # Redis 8.8 refuses one now and then, though it may evict. That key stays a miss.
            if refusals and Path(f"/proc/{self.pid}/comm").read_text().startswith("minium"):
                raise MeasureError(f"a SET was refused: {refusals.pop()!r}")
            misses += len(missed)
        return misses

    def resident(self) -> int:
        # Servers give free pages back a moment after the load ends.
        time.sleep(1)
        return resident_bytes(self.pid)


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
        misses = server.read_through(workload.keys, workload.value_bytes)
        return Result(misses, int(server.call("DBSIZE")), server.resident())


def replay_within(command: list[str], resident: int, memory: int, workload: Workload) -> Result:
    """With the `maxmemory` at which it ends up no more resident than that, and nearly as much."""
    with cache(command, POLICY, memory) as server:
        server.read_through(range(2 * memory // (workload.value_bytes + 30)), workload.value_bytes)
        memory += int(resident * 0.99) - server.resident()
    tries = [replay(command, POLICY, memory, workload)]
    while len(tries) < 6 and not resident * 0.97 <= tries[-1].resident <= resident:
        memory += int(resident * 0.99) - tries[-1].resident
        tries.append(replay(command, POLICY, memory, workload))
    fitting = [result for result in tries if result.resident <= resident]
    if not fitting:
        raise MeasureError("minium does not fit in the peer's memory; raise --memory")
    return max(fitting, key=lambda result: result.resident)


def exact_lru(keys: Sequence[int], capacity: int) -> int:
    held, misses = OrderedDict[int, None](), 0
    for key in keys:
        if key in held:
            held.move_to_end(key)
            continue
        held[key], misses = None, misses + 1
        if len(held) > capacity:
            held.popitem(last=False)
    return misses


def compare(minium: list[str], peer: Path, memory: int, workloads: list[Workload]) -> str:
    rows, changes = [], []
    for workload in workloads:
        lru, lfu = (replay([str(peer)], f"allkeys-{it}", memory, workload) for it in ("lru", "lfu"))
        exact = exact_lru(workload.keys, lru.keys)
        resident = min(lru.resident, lfu.resident)
        own = replay_within(minium, resident, memory, workload)
        changes.append(own.misses / min(lru.misses, lfu.misses, exact) - 1)
        misses = (lru.misses, exact, lfu.misses, own.misses)
        rows.append(
            [workload.name, f"{workload.value_bytes:,}"]
            + [f"{resident / 2**20:.1f}, {own.resident / 2**20:.1f}", f"{lru.keys:,}, {own.keys:,}"]
            + [f"{count / len(workload.keys):.2%}" for count in misses]
            + [f"{changes[-1]:+.1%}"]
        )
        print(*rows[-1], sep=" | ", file=sys.stderr)
    rows.append(["Mean", *[""] * 7, f"{statistics.mean(changes):+.1%}"])
    heading = ["", "Value, bytes", "Resident MB: peer, minium", "Keys: peer, minium"]
    return table([*heading, "LRU", "Exact LRU", "LFU", "minium", "Against the best"], rows)


def check_curve(minium: list[str], policy: str, memory: int, workloads: list[Workload]) -> str:
    """Over the second half of each workload."""
    rows = []
    for workload in workloads:
        half, real, expected = len(workload.keys) // 2, {}, {}
        for percent in (50, 100, 200):
            command = [*minium, "--miss-ratio-curve", "yes" if percent == 100 else "no"]
            with cache(command, policy, memory * percent // 100) as server:
                server.read_through(workload.keys[:half], workload.value_bytes)
                server.call("CONFIG RESETSTAT")
                server.read_through(workload.keys[half:], workload.value_bytes)
                info = dict(re.findall(r"(\w+):(\S+)", server.call("INFO stats")))
            hits, misses = int(info["keyspace_hits"]), int(info["keyspace_misses"])
            real[percent] = hits / (hits + misses)
            if percent == 100:
                expected = info
        cells = (
            f"{float(expected[f'expected_hit_ratio_{it}']):.1%}, {real[it]:.1%}" for it in real
        )
        rows.append([workload.name, *cells])
    return table([f"`{policy}`: expected, real", "Half", "The same", "Twice"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["misses", "curve"])
    parser.add_argument("--peer", action="append", default=[], help="a Redis or Valkey server")
    parser.add_argument("--binaries", type=Path, help="a directory with minium")
    parser.add_argument("--memory", type=int, default=32, help="maxmemory, in MB")
    parser.add_argument("--shards", default="1")
    parser.add_argument("--policy", default=POLICY, help="for the curve")
    parser.add_argument("--no-synthetic", action="store_true")
    parser.add_argument("traces", nargs="*", type=Path, help="files with a key on each line")
    options = parser.parse_args()
    program, memory = (options.binaries or build()).absolute() / "minium", options.memory << 20
    minium = [str(program), "--shards", options.shards]
    workloads = [] if options.no_synthetic else list(synthetic(memory))
    workloads += [trace(path, memory) for path in options.traces]
    for name, peer in find_peers(options.peer).items() if options.only != "curve" else []:
        method = (
            f"Misses of {name} with {options.memory} MB, and of minium in the same resident "
            "memory. A replay is too quick for the peer's clock of seconds, so an exact LRU of as "
            "many keys as the peer holds is counted too."
        )
        print(prose(method), compare(minium, peer, memory, workloads), sep="\n\n", end="\n\n")
    if options.only != "misses":
        print(check_curve(minium, options.policy, memory, workloads))


if __name__ == "__main__":
    run(main)
