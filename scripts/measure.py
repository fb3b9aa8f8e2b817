#!/usr/bin/env python3
"""Measure minium beside its peers, on one core each, and rewrite the figures and plots of PERF.md.

It takes about three minutes, and needs two idle cores and taskset.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lab import (
    ROOT,
    MeasureError,
    Rounds,
    Row,
    Server,
    around,
    binaries_of,
    find_peers,
    option_parser,
    output_of,
    pinned,
    prose,
    results_of,
    rewrite,
    run,
    running,
    table,
    two_cores,
)

CLIENTS, KEYS, VALUE_BYTES = 50, 1_000_000, 32
WORKLOAD = ["-c", str(CLIENTS), "-r", str(KEYS), "-d", str(VALUE_BYTES), "--seed", "1"]
THROUGHPUT_PIPELINES = (1, 16, 64)
LATENCY_PIPELINES = (1, 16)
# Loads, as shares of the best peer's capacity. The sweep then goes on towards minium's.
BUSY_SHARE = 0.8
SWEEP_SHARES = (0.2, 0.5, 0.8, 1.0)
WARMUP = "50ms"


@dataclass(frozen=True)
class Bench:
    """Running servers, minium first, and the generator's command."""

    servers: list[Server]
    loadgen: list[str]
    scale: float

    def rounds(self, count: int, seconds: float) -> Rounds:
        return Rounds(count, seconds * self.scale)

    def compare(self, pipeline: int, rounds: Rounds, *flags: str) -> list[Row]:
        command = [*self.loadgen, "compare", *WORKLOAD, "-P", str(pipeline), *rounds.flags()]
        command += ["--warmup", WARMUP]
        for server in self.servers:
            command += server.flags()
        rows = results_of([*command, *flags, "--json", "-"])
        if any(row["misses"] for row in rows):
            raise MeasureError("a server lost keys, so its figures would be those of misses")
        return rows


def best_peer(rows: list[Row]) -> Row:
    return max(rows[1:], key=lambda row: row["rps"])


def minium_over(peer: Row, metric: str) -> str:
    """The generator gives the peer's ratio to minium, so this turns it over."""
    ratio = peer["versus_first"][metric]
    return f"{1 / ratio['value']:.2f} ({1 / ratio['high']:.2f} to {1 / ratio['low']:.2f})"


def cpu(use: Row) -> str:
    return f"{use['ns_per_request']:,.0f} ({use['cores']:.0%})"


def throughput_section(bench: Bench, saturated: dict[str, list[Row]], rounds: Rounds) -> list[str]:
    names = [server.name for server in bench.servers]
    speeds = (
        [label, *(f"{row['rps']:,.0f}" for row in rows), minium_over(best_peer(rows), "rps")]
        for label, rows in saturated.items()
    )
    costs = (
        [label, *(cpu(row["server_cpu"]) for row in rows), cpu(rows[0]["generator_cpu"])]
        for label, rows in saturated.items()
    )
    return [
        "## Saturated throughput",
        f"Requests a second in a closed loop, over {rounds}.",
        table(["", *names, "minium / best peer"], speeds),
        prose(
            "CPU nanoseconds per request in the same runs, kernel time included, and the share of "
            "a core used. A server that is well short of 100% was waiting for the generator."
        ),
        table(["", *names, "Generator, driving minium"], costs),
    ]


def round_rate(rate: float) -> int:
    return int(float(f"{rate:.3g}"))


def latency_section(bench: Bench, pipeline: int, saturated: list[Row], plots: Path) -> list[str]:
    best = best_peer(saturated)
    capacity, furthest = best["rps"], max(row["rps"] for row in saturated)
    by_percentile = f"latency-by-percentile-p{pipeline}.svg"
    by_load = f"latency-by-load-p{pipeline}.svg"

    rate, rounds = round_rate(BUSY_SHARE * capacity), bench.rounds(14, 0.3)
    flags = ["-t", "get", "--rate", str(rate), "--plot", str(plots / by_percentile)]
    busy = bench.compare(pipeline, rounds, *flags)

    beyond = [capacity + (furthest - capacity) * step for step in (0.3, 0.6, 1.0)]
    rates = sorted({*map(round_rate, [share * capacity for share in SWEEP_SHARES] + beyond)})
    flags = ["-t", "get", "--rate", ",".join(map(str, rates)), "--plot-load", str(plots / by_load)]
    sweep = bench.rounds(3, 0.35)
    bench.compare(pipeline, sweep, *flags)

    percentiles = ["p50", "p90", "p99", "p99.9"]
    lines = (
        [
            row["server"],
            *(f"{row['latency_us'][name]:,.0f}" for name in percentiles),
            minium_over(row, "p99") if row["versus_first"] else "",
        ]
        for row in busy
    )
    return [
        f"## GET latency at pipeline {pipeline}",
        prose(
            f"Microseconds in an open loop at {rate:,} requests a second, which is "
            f"{BUSY_SHARE:.0%} of the capacity of {best['server']}, the best peer, over {rounds}."
        ),
        table(["", *percentiles, "minium's p99 / this one's"], lines),
        f"![Latency by percentile](docs/{by_percentile})",
        f"Each point below is {sweep}.",
        f"![Latency against offered load](docs/{by_load})",
    ]


def describe_stalls(core: int) -> str:
    """How much of a core the machine takes away from a program that only reads the clock."""
    seconds, least = 3, 0.0002
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    stalls = []
    start = before = time.perf_counter()
    while (now := time.perf_counter()) < start + seconds:
        if now - before > least:
            stalls.append(now - before)
        before = now
    os.sched_setaffinity(0, allowed)
    return (
        f"A loop that only read the clock on the servers' core lost {sum(stalls) / seconds:.1%} of "
        f"{seconds} s to stalls of over {least * 1e3:g} ms, the longest "
        f"{max(stalls, default=0) * 1e3:.1f} ms. Where that share nears 1%, the machine sets a "
        "floor under every server's p99."
    )


def method_section(stalls: str) -> list[str]:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    congestion = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return [
        "## Method and hardware",
        prose(
            f"Measured on {time.strftime('%Y-%m-%d')} on "
            f"{'a virtual' if 'hypervisor' in cpuinfo else 'a'} machine with {os.cpu_count()} CPUs "
            f"({model[1] if model else platform.machine()}) and {memory:.0f} GiB, under Linux "
            f"{platform.release().partition('-')[0]}, over loopback TCP ({congestion})."
        ),
        prose(
            "The servers take turns on one core, with their default settings and no persistence; "
            "minium has one shard. One thread of `minium-loadgen` runs on another core, with "
            f"{CLIENTS} connections. Keys are drawn evenly from {KEYS:,} that all exist, and "
            f"values have {VALUE_BYTES} bytes. Each round follows a warm-up of {WARMUP}, and "
            "another server goes first in each."
        ),
        prose(
            "Throughput and percentiles are over all rounds together. A ratio is the geometric "
            "mean of the rounds' ratios, with its 95% confidence interval. Open-loop latency runs "
            "from when a request was due, so it includes every stall, the machine's own too. "
            + stalls
        ),
    ]


def measure(bench: Bench, plots: Path) -> list[str]:
    for server in bench.servers:
        fill = ["-p", str(server.port), *WORKLOAD, "--prefill", "-t", "get", "-P", "16"]
        output_of([*bench.loadgen, *fill])
    saturated: dict[str, list[Row]] = {}
    latency: list[str] = []
    rounds = bench.rounds(8, 0.4)
    for pipeline in THROUGHPUT_PIPELINES:
        print(f"Measuring at pipeline {pipeline}", file=sys.stderr)
        for test in ("SET", "GET"):
            rows = bench.compare(pipeline, rounds, "-t", test)
            saturated[f"{test}, pipeline {pipeline}"] = rows
        # Straight after capacity was measured, since a machine's speed drifts.
        if pipeline in LATENCY_PIPELINES:
            latency += latency_section(bench, pipeline, rows, plots)
    return throughput_section(bench, saturated, rounds) + latency


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    parser.add_argument(
        "--document",
        type=Path,
        default=ROOT / "PERF.md",
        metavar="FILE",
        help="the file to update, with its plots in docs/ beside it (default: PERF.md)",
    )
    parser.add_argument(
        "--scale", type=float, default=1, metavar="N", help="make every round N times as long"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    # Whatever can be refused is, before minutes are spent.
    around(options.document, "measured")
    peers = find_peers(options.peer)
    server_cpu, generator_cpu = two_cores()
    binaries = binaries_of(options)
    commands = {"minium": pinned(server_cpu, binaries / "minium", "--shards", "1")}
    commands |= {name: pinned(server_cpu, program) for name, program in peers.items()}

    with ExitStack() as stack:
        plots = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = [stack.enter_context(running(*entry)) for entry in commands.items()]
        bench = Bench(servers, pinned(generator_cpu, binaries / "minium-loadgen"), options.scale)
        sections = measure(bench, plots)
        sections += method_section(describe_stalls(server_cpu))
        docs = options.document.parent / "docs"
        docs.mkdir(exist_ok=True)
        for plot in plots.iterdir():
            shutil.copyfile(plot, docs / plot.name)
        rewrite(options.document, "measured", sections)


if __name__ == "__main__":
    run(main)
