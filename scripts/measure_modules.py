#!/usr/bin/env python3
"""Measure the CPU that a module's one-key command takes, in minium and in its peers.

The module is the tests' own, unless --module names another. The load is stock redis-benchmark's.
It needs two idle cores, taskset and a C compiler.
"""

from __future__ import annotations

import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from lab import (
    DOCUMENT,
    ROOT,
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
)

ROUNDS = 5
KEYS = 100_000
# Each row's pipeline, and its requests in a round.
ROWS = [(1, 20_000), (16, 200_000)]


def costs(servers: dict[str, list[str]], load: list[str], command: list[str]) -> str:
    with ExitStack() as stack:
        started = [stack.enter_context(running(name, line)) for name, line in servers.items()]

        def cost(index: int, pipeline: int, requests: int) -> float:
            server, sizes = started[index], ["-P", str(pipeline), "-n", str(requests)]
            before = cpu_ns(server.pid)
            output_of([*load, "-p", str(server.port), *sizes, *command])
            return (cpu_ns(server.pid) - before) / requests

        for index in range(len(started)):
            cost(index, 32, 3 * KEYS)
        rows = []
        for row in ROWS:
            rounds = [[cost(index, *row) for index in range(len(started))] for _ in range(ROUNDS)]
            ours, *theirs = found = [statistics.median(own) for own in zip(*rounds, strict=True)]
            figures = [*(f"{ns:,.0f}" for ns in found), f"{min(theirs) / ours:.2f}"]
            rows.append([f"{command[0]}, pipeline {row[0]}", *figures])
        return table(["", *servers, "Best peer / minium"], rows)


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--module", type=Path, help="a shared object")
    parser.add_argument("--command", default="SAMPLE.ADD key:__rand_int__")
    parser.add_argument("--update", action="store_true", help="rewrite that part of PERF.md")
    options = parser.parse_args()
    peers, (server_cpu, load_cpu) = find_peers(options.peer), two_cores()
    minium = binaries_of(options) / "minium"
    with tempfile.TemporaryDirectory() as directory:
        module = (options.module or Path(directory, "sample.so")).absolute()
        if not options.module:
            source = str(ROOT / "tests/fixtures/module.c")
            output_of(["cc", "-O2", "-shared", "-fPIC", "-pthread", source, "-o", str(module)])
        flags = ["--loadmodule", str(module)]
        servers = {"minium": pinned(server_cpu, minium, "--shards", "1", *flags)}
        servers |= {name: pinned(server_cpu, program, *flags) for name, program in peers.items()}
        load = pinned(load_cpu, "redis-benchmark", "-q", "-h", "127.0.0.1", "-r", str(KEYS))
        figures = costs(servers, load, options.command.split())
    print(figures)
    if options.update:
        method = (
            f"CPU nanoseconds per request under redis-benchmark, the median of {ROUNDS} rounds. "
            "Each server has one core and the same shared object, which is not declared safe for "
            "shards."
        )
        rewrite(DOCUMENT, "modules", [prose(method), figures])


if __name__ == "__main__":
    run(main)
