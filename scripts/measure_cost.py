#!/usr/bin/env python3
"""Measure CPU per request with TLS, the append-only file, a replica, large values, many
connections and many shards, and rewrite that part of PERF.md.

The load is stock redis-benchmark's. It needs two idle cores, taskset and openssl.
"""

from __future__ import annotations

import statistics
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from connection import info
from deployments import with_tls
from lab import (
    DOCUMENT,
    Server,
    allow_many_files,
    binaries_of,
    cpu_ns,
    find_peers,
    option_parser,
    output_of,
    pinned,
    prose,
    rewrite,
    run,
    running,
    table,
    two_cores,
    wait_until,
)

SHARD_COUNTS = (1, 2, 4, 16, 64)


@dataclass(frozen=True)
class Case:
    label: str
    test: str
    requests: int
    pipeline: int = 16
    clients: int = 50
    value_bytes: int = 32
    keys: int = 100_000
    flags: str = ""
    has_tls: bool = False
    has_replica: bool = False


JOURNAL = "--appendonly yes --appendfsync everysec --auto-aof-rewrite-percentage 0"
DURABLE = f"{JOURNAL} --appendfsync always"
PARTS = {
    "features": [
        Case("GET over TLS, pipeline 1", "get", 30_000, pipeline=1, has_tls=True),
        Case("GET over TLS, pipeline 16", "get", 400_000, has_tls=True),
        Case("SET with `appendfsync everysec`, pipeline 16", "set", 500_000, flags=JOURNAL),
        Case("SET with `appendfsync everysec`, pipeline 1", "set", 40_000, 1, flags=JOURNAL),
        Case("SET with `appendfsync always`, pipeline 1", "set", 20_000, 1, flags=DURABLE),
        Case("SET with one replica, pipeline 16", "set", 500_000, has_replica=True),
    ],
    "sizes": [
        Case(f"{test.upper()} of {label}", test, requests, 1, value_bytes=size, keys=keys)
        for label, size, keys, requests in [
            ("1 KB", 1 << 10, 100_000, 40_000),
            ("64 KB", 64 << 10, 2000, 8000),
            ("1 MB", 1 << 20, 100, 600),
        ]
        for test in ("set", "get")
    ]
    + [
        Case("GET on 1 connection", "get", 15_000, pipeline=1, clients=1),
        Case("GET on 5,000 connections", "get", 60_000, pipeline=1, clients=5000),
    ],
}


def wait_for_replica(server: Server) -> None:
    def is_online() -> bool:
        return "state=online" in info(server.port, "replication").get("slave0", "")

    wait_until(is_online, f"the replica of {server.name} is online")


def costs(case: Case, servers: dict[str, list[str]], beside: list[str], rounds: int) -> list[float]:
    """Each server's median over the rounds. `beside` is what the load and any replica run under."""
    with ExitStack() as stack:
        flags = [*case.flags.split(), "--repl-diskless-sync-delay", "0"]
        loads: list[tuple[Server, list[str]]] = []
        for name, command in servers.items():
            if case.has_tls:
                server, port = with_tls(stack, name, [*command, *flags])
            else:
                server = stack.enter_context(running(name, [*command, *flags]))
                port = server.port
            if case.has_replica:
                primary = ["--replicaof", "127.0.0.1", str(server.port)]
                stack.enter_context(running(name, [*beside, *command[len(beside) :], *primary]))
                wait_for_replica(server)
            load = [*beside, "redis-benchmark", "-q", "-h", "127.0.0.1"]
            load += ["-p", str(port), "-r", str(case.keys)]
            load += ["-d", str(case.value_bytes), *["--tls", "--insecure"] * case.has_tls]
            depth = "32" if case.value_bytes <= 1024 else "1"
            output_of([*load, "-t", "set", "-n", str(4 * case.keys), "-c", "8", "-P", depth])
            load += ["-t", case.test, "-n", str(case.requests)]
            loads.append((server, [*load, "-c", str(case.clients), "-P", str(case.pipeline)]))
        samples: list[list[float]] = [[] for _ in loads]
        for _ in range(rounds):
            for (server, load), taken in zip(loads, samples, strict=True):
                before = cpu_ns(server.pid)
                output_of(load)
                taken.append((cpu_ns(server.pid) - before) / case.requests)
        return [statistics.median(taken) for taken in samples]


def beside_peers(
    cases: list[Case], servers: dict[str, list[str]], beside: list[str], rounds: int
) -> str:
    rows = []
    for case in cases:
        ours, *theirs = found = costs(case, servers, beside, rounds)
        rows.append([case.label, *(f"{ns:,.0f}" for ns in found), f"{min(theirs) / ours:.2f}"])
    return table(["", *servers, "Best peer / minium"], rows)


def by_shard_count(minium: Path, rounds: int) -> str:
    servers = {str(count): [str(minium), "--shards", str(count)] for count in SHARD_COUNTS}
    cases = [
        Case(f"{test.upper()}, pipeline {depth}", test, requests, depth)
        for depth, requests in [(1, 30_000), (16, 300_000), (64, 600_000)]
        for test in ("get", "set")
    ]
    rows = (
        [case.label, *(f"{ns:,.0f}" for ns in costs(case, servers, [], rounds))] for case in cases
    )
    return table(["Shards", *servers], rows)


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--only", action="append", choices=[*PARTS, "shards"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    rounds = options.rounds
    peers, (server_cpu, load_cpu) = find_peers(options.peer), two_cores()
    minium = binaries_of(options) / "minium"
    allow_many_files()
    servers = {"minium": pinned(server_cpu, minium, "--shards", "1")}
    servers |= {name: pinned(server_cpu, program) for name, program in peers.items()}
    for part in options.only or [*PARTS, "shards"]:
        if part == "shards":
            method, figures = "Nothing is pinned.", by_shard_count(minium, rounds)
        else:
            method = "The server has one core, and the load and any replica share another."
            figures = beside_peers(PARTS[part], servers, pinned(load_cpu), rounds)
        unit = f"CPU nanoseconds per request under redis-benchmark, the median of {rounds} rounds."
        rewrite(DOCUMENT, part, [prose(f"{unit} {method}"), figures])


if __name__ == "__main__":
    run(main)
