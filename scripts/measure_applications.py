#!/usr/bin/env python3
"""Measure server CPU for each job of the load generator's application workloads, beside the peers,
and rewrite that part of PERF.md.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack
from statistics import geometric_mean

from lab import (
    DOCUMENT,
    around,
    binaries_of,
    find_peers,
    option_parser,
    prose,
    results_of,
    rewrite,
    run,
    running,
    table,
)

# What a job of each workload is. The mean is over these.
MAIN = {
    "session": "MULTI with HSET and EXPIRE",
    "transfer": "MULTI on two keys",
    "check-and-set": "WATCH and a read, then MULTI",
    "job-script": "A script that queues a job",
    "function": "A rate limiter, as a function",
    "queues": "LPUSH to BRPOP on three queues",
    "stream-group": "XADD, XREADGROUP and XACK",
    "fan-out": "A message to 100 subscribers",
    "reply-channels": "SUBSCRIBE and UNSUBSCRIBE",
    "short-connections": "A connection for four commands",
    "full-cache": "SET into a full cache, pipeline 16",
}
OTHERS = {
    "durable": "SET with `appendfsync always`",
    "logged": "SET with `everysec` and notifications",
    "cache-aside": "GET, and SET on a miss",
    "ycsb-a": "50% reads, 50% updates",
    "ycsb-b": "95% reads, 5% updates",
    "ycsb-c": "Reads",
    "ycsb-d": "Reads of the latest records",
    "ycsb-e": "Short scans",
    "ycsb-f": "Read, modify and write",
}
JOBS = MAIN | OTHERS
DIRECTIVES = {
    "full-cache": "--maxmemory 16mb --maxmemory-policy allkeys-lru",
    "durable": "--appendonly yes --appendfsync always",
    "logged": "--appendonly yes --notify-keyspace-events KEA",
}


def costs(workload: str, commands: dict[str, list[str]], compare: list[str]) -> list[float]:
    """Nanoseconds of CPU for a job, on each server."""
    directives = DIRECTIVES.get(workload, "").split()
    with ExitStack() as stack:
        flags = ["-w", workload, "--json", "-"]
        for name, command in commands.items():
            flags += stack.enter_context(running(name, [*command, *directives])).flags()
        rows = results_of([*compare, *flags])
    return [row["server_cpu"]["ns_per_request"] for row in rows]


def main() -> None:
    parser = option_parser(__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=JOBS, help="measure these, and leave PERF.md as it is")
    add("--shards", type=int, nargs="+", default=[1, 2, 16])
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=0.3, help="of each round")
    add("--rate", help="jobs to offer each second (default: a closed loop)")
    options = parser.parse_args()
    around(DOCUMENT, "applications")
    peers, binaries = find_peers(options.peer), binaries_of(options)
    minium = str(binaries / "minium")
    commands = {f"minium-{n}": [minium, "--shards", str(n)] for n in options.shards}
    commands |= {name: [str(program)] for name, program in peers.items()}
    compare = [str(binaries / "minium-loadgen"), "compare", "--seed", "1"]
    compare += ["--rounds", str(options.rounds), "--duration", str(options.seconds)]
    compare += ["--warmup", str(options.seconds / 4)]
    compare += ["--rate", options.rate] if options.rate else []

    def cells(ratios: list[float], form: str = "{:.2f}") -> list[str]:
        return [form.format(ratio) for ratio in ratios]

    ratios, rows, ours = {}, [], len(options.shards)
    for workload in options.only or JOBS:
        nanoseconds = costs(workload, commands, compare)
        ratios[workload] = [min(nanoseconds[ours:]) / cost for cost in nanoseconds[:ours]]
        rows.append([f"`{workload}`: {JOBS[workload]}", *cells(ratios[workload])])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    if options.only:
        return
    means = [geometric_mean(it) for it in zip(*(ratios[name] for name in MAIN), strict=True)]
    rows.insert(len(MAIN), ["**Geometric mean of the above**", *cells(means, "**{:.2f}**")])
    loop = f"{options.rate} jobs a second" if options.rate else "a closed loop"
    method = (
        f"Jobs for each second of the server's CPU time, over those of the best peer "
        f"({', '.join(peers)}). The jobs are the generator's "
        f"[built-in workloads](docs/loadgen-workloads.md#built-in), in {loop}, over "
        f"{options.rounds} interleaved rounds of {options.seconds:g} s. Nothing is pinned."
    )
    heading = ["A job", *(f"{n} shard{'s' * (n > 1)}" for n in options.shards)]
    rewrite(DOCUMENT, "applications", [prose(method), table(heading, rows)])


if __name__ == "__main__":
    run(main)
