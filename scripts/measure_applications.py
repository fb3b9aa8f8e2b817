#!/usr/bin/env python3
"""Server CPU for each job of the load generator's application workloads, beside the peers.

Prints a table of minium's jobs for each CPU second, over those of the best peer.
"""

from __future__ import annotations

import argparse
import json
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

from lab import build, find_peers, output_of, run, running, table

# Each workload, and the directives that its servers need.
WORKLOADS = {
    "session": "",
    "transfer": "",
    "check-and-set": "",
    "job-script": "",
    "function": "",
    "queues": "",
    "stream-group": "",
    "fan-out": "",
    "reply-channels": "",
    "short-connections": "",
    "full-cache": "--maxmemory 16mb --maxmemory-policy allkeys-lru",
    "durable": "--appendonly yes --appendfsync always",
    "logged": "--appendonly yes --notify-keyspace-events KEA",
}
OTHERS = ["cache-aside", *(f"ycsb-{letter}" for letter in "abcdef")]


def costs(workload: str, commands: dict[str, list[str]], compare: list[str]) -> list[float]:
    """Nanoseconds of CPU for a job, on each server."""
    directives = WORKLOADS.get(workload, "").split()
    with ExitStack() as stack:
        flags = ["-w", workload, "--json", "-"]
        for name, command in commands.items():
            server = stack.enter_context(running(name, [*command, *directives]))
            flags += ["--server", f"{name}={server.port}", "--pid", str(server.pid)]
        rows = json.loads(output_of([*compare, *flags]))["results"]
    return [row["server_cpu"]["ns_per_request"] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[*WORKLOADS, *OTHERS])
    parser.add_argument("--peer", action="append", default=[], help="a Redis or Valkey server")
    parser.add_argument("--binaries", type=Path, help="a directory with minium and minium-loadgen")
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 2, 16])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--duration", default="400ms", help="of each round")
    parser.add_argument("--rate", help="jobs to offer each second (default: a closed loop)")
    options = parser.parse_args()
    peers, binaries = find_peers(options.peer), (options.binaries or build()).absolute()
    commands = {
        f"minium-{n}": [str(binaries / "minium"), "--shards", str(n)] for n in options.shards
    }
    commands |= {name: [str(program)] for name, program in peers.items()}
    compare = [str(binaries / "minium-loadgen"), "compare", "--seed", "1", "--warmup", "100ms"]
    compare += ["--rounds", str(options.rounds), "--duration", options.duration]
    compare += ["--rate", options.rate] if options.rate else []

    ratios, ours = {}, len(options.shards)
    for workload in options.only or WORKLOADS:
        nanoseconds = costs(workload, commands, compare)
        ratios[f"`{workload}`"] = [min(nanoseconds[ours:]) / cost for cost in nanoseconds[:ours]]
    ratios["**Geometric mean**"] = [geometric_mean(column) for column in zip(*ratios.values())]
    heading = ["Workload", *(f"{n} shard{'s' * (n > 1)}" for n in options.shards)]
    print(table(heading, ([name, *(f"{it:.2f}" for it in row)] for name, row in ratios.items())))


if __name__ == "__main__":
    run(main)
