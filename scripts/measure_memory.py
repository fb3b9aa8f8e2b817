#!/usr/bin/env python3
"""Measure how minium and its peers live inside a memory limit, and rewrite that part of PERF.md.

It takes about eight minutes, and needs two idle cores, taskset and 2 GB of memory.
"""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from connection import ask, info
from lab import (
    DOCUMENT,
    MeasureError,
    Row,
    Server,
    allow_many_files,
    binaries_of,
    find_peers,
    option_parser,
    pinned,
    prose,
    resident_bytes,
    results_of,
    rewrite,
    run,
    running,
    table,
    two_cores,
    wait_until,
)

MB = 1 << 20
RESIDENT_LIMIT = 256 * MB
# Each phase writes the limit's worth of values, with sizes in one of these ranges.
PHASES = [
    (100, 200),
    (8000, 12_000),
    (300, 500),
    (1000, 1500),
    (40_000, 80_000),
    (50, 100),
    (3000, 4000),
    (600, 900),
    (16_000, 24_000),
    (150, 300),
]
KEPT_ONE_IN, RUNS_PER_PHASE = 32, 4

CACHE_SIZES = "100-900"
BURST = ["-c", "200", "-P", "16", "-d", "4000", "-r", "200", "-n", "60000"]

ZIPF_LIMIT, ZIPF_KEYS, ZIPF_REQUESTS = 32 * MB, 1_000_000, 1_500_000
ZIPF_SIZES = ("100", "64-1024")

GROWN_KEYS, GROWTH_RATE = 10_000_000, 400_000
EXPIRING_KEYS, EXPIRY_RATE, EXPIRY_SECONDS = 1_000_000, 50_000, 4
IDLE_CONNECTIONS = 10_000


@dataclass(frozen=True)
class Lab:
    """The command of each server, minium first, and of the generator."""

    servers: dict[str, list[str]]
    loadgen: list[str]

    @contextmanager
    def start(self, name: str, *flags: str | int) -> Iterator[Server]:
        with running(name, [*self.servers[name], *map(str, flags)]) as server:
            yield server

    def load(self, server: Server, *words: str | int) -> Row:
        command = [*self.loadgen, "-p", str(server.port), "--json", "-", *map(str, words)]
        return results_of(command)[0]

    def rows(self, measure: Callable[[Lab, str], list[str]]) -> list[list[str]]:
        return [[name, *measure(self, name)] for name in self.servers]


def key_count(server: Server) -> int:
    return int(ask(server.port, "DBSIZE"))


def allocated(server: Server) -> int:
    fields = info(server.port)
    return int(fields["used_memory"]) + int(fields.get("mem_account_spare", 0))


def wait_for(server: Server, **fields: str) -> None:
    what = f"{server.name} shows {fields}"
    wait_until(lambda: info(server.port).items() >= fields.items(), what, pause=0.1)


def shifting_sizes(lab: Lab, name: str) -> list[str]:
    with lab.start(name, "--maxmemory", RESIDENT_LIMIT, "--maxmemory-policy", "allkeys-lru") as one:
        empty = resident_bytes(one.pid)
        keyspaces: list[int] = []
        highest = 0
        for phase, (least, most) in enumerate(PHASES):
            requests = 2 * RESIDENT_LIMIT // (least + most)
            keyspaces.append(4 * requests)
            depth = max(1, min(32, 16_000 // most))
            for seed in range(RUNS_PER_PHASE):
                flags = ["-c", 8, "-P", depth, "-d", f"{least}-{most}", "-r", keyspaces[-1]]
                flags += ["-n", requests // RUNS_PER_PHASE, "--seed", seed + 1]
                # A peer whose eviction falls behind refuses a few writes.
                flags += [] if name == "minium" else ["--allow-errors"]
                lab.load(one, *map(str, flags), "SET", f"{phase}:__rand_int__", "__value__")
                for earlier, keyspace in enumerate(keyspaces):
                    kept = keyspace // KEPT_ONE_IN
                    flags = ["-c", 1, "-P", 64, "-r", kept, "-n", kept]
                    flags += ["--distribution", "sequential"]
                    lab.load(one, *map(str, flags), "TOUCH", f"{earlier}:__rand_int__")
            highest = max(highest, resident_bytes(one.pid))
        figures = [resident_bytes(one.pid), highest, resident_bytes(one.pid, "VmHWM")]
        return [f"{(resident - empty) / RESIDENT_LIMIT:.2f}" for resident in figures]


def resident_section(lab: Lab) -> list[str]:
    return [
        "### Resident memory under a limit",
        prose(
            f"`maxmemory {RESIDENT_LIMIT // MB}mb` and `allkeys-lru`, with {len(PHASES)} times that "
            f"written in {len(PHASES)} phases whose values range from {min(PHASES)[0]} to "
            f"{max(PHASES)[1]:,} bytes. One key in {KEPT_ONE_IN} of every phase stays in use, and "
            "pins its page. Each figure is resident memory, less the empty server's, over the limit."
        ),
        table(["", "At the end", "Worst end of a phase", "Peak"], lab.rows(shifting_sizes)),
    ]


def disturbed_cache(lab: Lab, name: str, shards: int | None) -> list[str]:
    flags: list[str | int] = ["--maxmemory", RESIDENT_LIMIT, "--maxmemory-policy", "allkeys-lru"]
    flags += ["--repl-diskless-sync-delay", "0", *(["--shards", str(shards)] if shards else [])]
    errors = [] if shards else ["--allow-errors"]
    with lab.start(name, *flags) as one:
        empty = allocated(one)
        fill = ["-c", "8", "-P", "16", "-d", CACHE_SIZES, "-r", "1000000000", "-n", "1200000"]
        lab.load(one, *fill, *errors, "SET", "key:__rand_int__", "__value__")
        counts = [key_count(one)]
        for command in (["SET", "hot:__rand_int__", "__value__"], ["GET", "hot:__rand_int__"]):
            lab.load(one, *BURST, *errors, *command)
        counts.append(key_count(one))
        ask(one.port, "BGSAVE")
        wait_for(one, rdb_bgsave_in_progress="0")
        counts.append(key_count(one))
        ask(one.port, "CONFIG SET appendonly yes")
        wait_for(one, aof_rewrite_in_progress="0", aof_rewrite_scheduled="0")
        counts.append(key_count(one))
        with lab.start(name, "--replicaof", "127.0.0.1", one.port) as replica:
            wait_for(replica, master_link_status="up")
            counts.append(key_count(one))
        peak = resident_bytes(one.pid, "VmHWM")
        ask(one.port, "FLUSHALL")
        time.sleep(10)
        left = allocated(one) - empty
    return [
        f"{name}, {shards}" if shards else name,
        f"{counts[0]:,}",
        *(f"{count / counts[0]:.1%}" for count in counts[1:]),
        f"{peak / RESIDENT_LIMIT:.2f}" if shards else "",
        f"{left / MB:.1f}",
    ]


def working_section(lab: Lab) -> list[str]:
    rows = [disturbed_cache(lab, "minium", shards) for shards in (1, 4, 16, 64)]
    rows += [disturbed_cache(lab, name, None) for name in lab.servers if name != "minium"]
    events = ["After a burst", "BGSAVE", "Rewrite", "Full sync"]
    return [
        "### Keys kept by a full cache",
        prose(
            f"`maxmemory {RESIDENT_LIMIT // MB}mb` and `allkeys-lru`, filled with values of "
            f"{CACHE_SIZES} bytes. The burst is 200 connections that pipeline 16 requests for 200 "
            "values of 4,000 bytes. The peak is of all resident memory, over the limit; the peers' "
            "would leave out their forks. The last column is the growth of `used_memory` and of "
            "spare buffers, 10 s after FLUSHALL."
        ),
        table(["Server, shards", "Keys", *events, "Peak", "MB left"], rows),
    ]


def hit_ratio(lab: Lab, name: str, policy: str, sizes: str) -> str:
    with lab.start(name, "--maxmemory", ZIPF_LIMIT, "--maxmemory-policy", policy) as server:
        flags = ["-c", "8", "-P", "32", "-d", sizes, "-r", str(ZIPF_KEYS), "-n", str(ZIPF_REQUESTS)]
        command = ["--distribution", "zipf", "SET", "key:__rand_int__", "__value__", "NX", "GET"]
        lab.load(server, *flags, "--seed", 1, *command)
        row = lab.load(server, *flags, "--seed", 2, *command)
        return f"{1 - row['misses'] / row['answered']:.2%} ({key_count(server):,})"


def hit_ratio_section(lab: Lab) -> list[str]:
    rows = (
        [f"{policy}, {sizes} bytes", *(hit_ratio(lab, name, policy, sizes) for name in lab.servers)]
        for policy in ("allkeys-lru", "allkeys-lfu")
        for sizes in ZIPF_SIZES
    )
    return [
        "### Hit ratio",
        prose(
            f"`maxmemory {ZIPF_LIMIT // MB}mb`, and {ZIPF_KEYS:,} keys drawn by Zipf's law. Each "
            "request is `SET key value NX GET`, which reads a key and stores it on a miss. "
            f"{ZIPF_REQUESTS:,} requests are counted, after as many to warm up. In brackets are the "
            "keys held."
        ),
        table(["", *lab.servers], rows),
    ]


def tail(row: Row) -> list[str]:
    return [f"{row['latency_us'][rank] / 1000:.2f}" for rank in ("p50", "p99", "p99.9", "max")]


def growth(lab: Lab, name: str) -> list[str]:
    with lab.start(name) as server:
        flags = ["-P", 16, "-d", 32, "-r", GROWN_KEYS, "-n", GROWN_KEYS, "--rate", GROWTH_RATE]
        return tail(lab.load(server, *map(str, flags), "--distribution", "sequential", "-t", "set"))


def mass_expiry(lab: Lab, name: str) -> list[str]:
    with lab.start(name) as server, ThreadPoolExecutor() as pool:
        deadline = time.time() + 4
        flags = ["-P", "64", "-d", "32", "-r", str(EXPIRING_KEYS), "-n", str(EXPIRING_KEYS)]
        command = ["SET", "key:__rand_int__", "__value__", "PXAT", str(int(deadline * 1000))]
        lab.load(server, *flags, "--distribution", "sequential", *command)
        if time.time() > deadline - 0.5:
            raise MeasureError(f"{name} took too long to load the keys that were to expire")
        time.sleep(deadline - 0.5 - time.time())
        reads = ["--rate", EXPIRY_RATE, "--duration", EXPIRY_SECONDS, "GET", "absent"]
        load = pool.submit(lab.load, server, *map(str, reads))
        while key_count(server) > 0 and time.time() < deadline + 60:
            time.sleep(0.1)
        took = time.time() - deadline
        return [*tail(load.result()), f"{took:.1f}"]


def latency_section(lab: Lab) -> list[str]:
    heading = ["", "p50", "p99", "p99.9", "max"]
    return [
        "### Latency while the keyspace grows",
        prose(
            f"Milliseconds, in an open loop of {GROWTH_RATE:,} SETs a second at pipeline 16, from "
            f"no keys to {GROWN_KEYS:,}."
        ),
        table(heading, lab.rows(growth)),
        "### Latency while keys expire",
        prose(
            f"Milliseconds, in an open loop of {EXPIRY_RATE:,} GETs a second for {EXPIRY_SECONDS} "
            f"seconds. Half a second in, {EXPIRING_KEYS:,} other keys reach their deadline."
        ),
        table([*heading, "Seconds until all are gone"], lab.rows(mass_expiry)),
    ]


def idle_connections(lab: Lab, name: str) -> list[str]:
    with lab.start(name, "--maxclients", IDLE_CONNECTIONS + 10) as server, ExitStack() as stack:
        before = resident_bytes(server.pid)
        for _ in range(IDLE_CONNECTIONS):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            link.sendall(b"PING\r\n")
            if link.recv(64) != b"+PONG\r\n":
                raise MeasureError(f"{name} refused a connection")
        time.sleep(4)  # The peers shrink the buffers of a connection that has been idle this long.
        added = resident_bytes(server.pid) - before
        return [f"{added / MB:.1f}", f"{added // IDLE_CONNECTIONS:,}"]


def idle_section(lab: Lab) -> list[str]:
    if allow_many_files() < IDLE_CONNECTIONS + 100:
        raise MeasureError("the hard limit on open files is too low: raise it with 'ulimit -Hn'")
    return [
        "### Idle connections",
        f"Resident memory added by {IDLE_CONNECTIONS:,} connections that have each sent one PING.",
        table(["", "MB", "Bytes each"], lab.rows(idle_connections)),
    ]


SECTIONS = {
    "resident": resident_section,
    "working": working_section,
    "hits": hit_ratio_section,
    "latency": latency_section,
    "idle": idle_section,
}


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--only", action="append", choices=SECTIONS, help="all, if none is named")
    parser.add_argument("--alone", action="store_true", help="measure no peer")
    options = parser.parse_args()
    peers = {} if options.alone else find_peers(options.peer)
    server_cpu, generator_cpu = two_cores()
    binaries = binaries_of(options)
    servers = {"minium": pinned(server_cpu, binaries / "minium", "--shards", "1")}
    servers |= {name: pinned(server_cpu, program) for name, program in peers.items()}
    lab = Lab(servers, pinned(generator_cpu, binaries / "minium-loadgen"))
    for name in options.only or SECTIONS:
        rewrite(DOCUMENT, name, SECTIONS[name](lab))


if __name__ == "__main__":
    run(main)
