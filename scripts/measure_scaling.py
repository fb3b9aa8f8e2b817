#!/usr/bin/env python3
"""Measure and plot throughput against cores beside a peer, measure what packing does to latency,
and model the core counts that this machine lacks. It rewrites those parts of PERF.md.

It takes about two minutes on two idle cores, and longer with more. It needs taskset.
"""

from __future__ import annotations

import os
import statistics
from contextlib import ExitStack
from dataclasses import dataclass
from html import escape
from pathlib import Path

from connection import info
from lab import (
    COLOURS,
    DOCUMENT,
    Row,
    Server,
    allow_many_files,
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
from scaling_model import Counts

CPUS = sorted(os.sched_getaffinity(0))
CLIENTS_PER_CORE, KEYS = 50, 100_000
MODELLED_CORES = (2, 8, 16, 64)
LATENCY_ROUNDS = 7
KEY = "key:__rand_int__"
PLOT = Path("docs/scaling.svg")


@dataclass(frozen=True)
class Workload:
    label: str
    pipeline: int
    command: list[str]

    def flags(self, cores: int) -> list[str]:
        clients = str(CLIENTS_PER_CORE * cores)
        return ["-r", str(KEYS), "-c", clients, "-P", str(self.pipeline), *self.command]


WORKLOADS = [
    Workload("GET", 1, ["GET", KEY]),
    Workload("GET, pipeline 64", 64, ["GET", KEY]),
    Workload("COPY between shards", 1, ["COPY", KEY, f"copy:{KEY}", "REPLACE"]),
    Workload("Script on its own key", 1, ["EVAL", "return redis.call('get', KEYS[1])", "1", KEY]),
    Workload("Script on any key", 1, ["EVAL", "return redis.call('get', ARGV[1])", "0", KEY]),
]

# A row for each server, by workload and then by the number of cores.
Curves = dict[str, dict[int, list[Row]]]


def on(cpus: list[int], *command: str | Path) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cpus)), *map(str, command)]


@dataclass(frozen=True)
class Lab:
    binaries: Path
    peers: dict[str, Path]

    def load(self, cpus: list[int], mode: list[str], *flags: str) -> list[Row]:
        return results_of(on(cpus, self.binaries / "minium-loadgen", *mode, "--json", "-", *flags))

    def bench(self, server: Server, cpus: list[int], *flags: str) -> Row:
        return self.load(cpus, [], "-p", str(server.port), "--pid", str(server.pid), *flags)[0]

    def start(self, stack: ExitStack, name: str, command: list[str]) -> Server:
        server = stack.enter_context(running(name, command))
        self.bench(server, CPUS, "-r", str(KEYS), "--prefill", "-t", "get", "-n", "1000")
        return server

    def start_all(self, stack: ExitStack, cpus: list[int], io_threads: int) -> list[Server]:
        commands = {"minium": on(cpus, self.binaries / "minium")}
        for name, program in self.peers.items():
            commands[name] = on(cpus, program, "--io-threads", str(io_threads))
        return [self.start(stack, *entry) for entry in commands.items()]

    def compare(self, servers: list[Server], cpus: list[int], *flags: str) -> list[Row]:
        named = [flag for server in servers for flag in server.flags()]
        rounds = ["--rounds", "3", "--duration", "0.3", "--warmup", "0.1"]
        return self.load(cpus, ["compare"], *named, *rounds, *flags)

    def curves(self) -> Curves:
        curves: Curves = {workload.label: {} for workload in WORKLOADS}
        for cores in (2**power for power in range(len(CPUS).bit_length())):
            rest = CPUS[cores:] or CPUS
            with ExitStack() as stack:
                servers = self.start_all(stack, CPUS[:cores], cores)
                for workload in WORKLOADS:
                    flags = ["--threads", str(min(cores, len(rest))), *workload.flags(cores)]
                    curves[workload.label][cores] = self.compare(servers, rest, *flags)
        return curves

    def counts(self, workload: Workload, cores: int, cpus: list[int]) -> Counts:
        """With `cores` shards, all active, on just `cpus`."""
        with ExitStack() as stack:
            flags = ["--shards", str(cores), "--core-packing", "no"]
            server = self.start(stack, "minium", on(cpus, self.binaries / "minium", *flags))
            before = info(server.port, "shards stats")
            flags = ["--duration", "1", *workload.flags(cores)]
            row = self.bench(server, CPUS[len(cpus) :] or CPUS, *flags)
            after = info(server.port, "shards stats")
        names = ["batches", "remote_parts", "sections", "reserved_groups", "reserved_nsec"]
        totals = (int(after[f"multicore_{it}"]) - int(before[f"multicore_{it}"]) for it in names)
        per_request = (total / row["answered"] for total in totals)
        return Counts(cores, row["server_cpu"]["ns_per_request"], *per_request)

    def latency(self) -> list[str]:
        with ExitStack() as stack:
            servers, flags = self.start_all(stack, CPUS, 1), WORKLOADS[0].flags(1)
            capacity = max(row["rps"] for row in self.compare(servers, CPUS, *flags)[1:])

            def p99(server: Server, share: float, warmup: str) -> float:
                rate = ["--rate", str(int(share * capacity)), "--duration", "0.3"]
                row = self.bench(server, CPUS, *rate, "--warmup", warmup, *flags)
                return float(row["latency_us"]["p99"])

            # In this order the step comes straight after the light load.
            loads = {"10%": (0.1, "0.2"), "From 10% to 80%": (0.8, "0")}
            loads |= {"80%": (0.8, "0.1"), "50%": (0.5, "0.1")}
            samples: dict[str, list[list[float]]] = {it: [[] for _ in servers] for it in loads}
            for _ in range(LATENCY_ROUNDS):
                for index, server in enumerate(servers):
                    for label, load in loads.items():
                        samples[label][index].append(p99(server, *load))
        rows = (
            [label, *(f"{statistics.median(it):,.0f}" for it in samples[label])]
            for label in sorted(samples)
        )
        method = (
            f"The p99 of GET in microseconds, the median of {LATENCY_ROUNDS} rounds of 0.3 s, in an "
            f"open loop at shares of the best peer's capacity, {capacity:,.0f} a second. Every "
            "server has its default settings, and nothing is pinned. The step has no warm-up."
        )
        return [prose(method), table(["Load", *(it.name for it in servers)], rows)]


def plot(curves: Curves) -> str:
    width, height, top = 200, 170, 70
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width * len(curves)} 280" '
            'font-family="sans-serif" font-size="12" fill="#444" role="img">'
        ),
        "<title>Requests a second against cores</title>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]

    def text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> None:
        parts.append(f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>')

    for panel, (label, by_cores) in enumerate(curves.items()):
        left, step = panel * width + 50, (width - 70) / max(len(by_cores) - 1, 1)
        most = max(row["rps"] for rows in by_cores.values() for row in rows)
        text(left + (width - 70) / 2, top - 16, label)
        for share in (0, 0.5, 1):
            y = top + height * (1 - share)
            parts.append(f'<path d="M{left} {y:.0f}h{width - 70}" stroke="#ddd"/>')
            text(left - 4, y + 4, f"{most * share / 1000:,.0f}k", 'text-anchor="end"')
        for index, cores in enumerate(by_cores):
            text(left + index * step, top + height + 18, str(cores))
        for order, rows in enumerate(zip(*by_cores.values(), strict=True)):
            colour = COLOURS[order % len(COLOURS)]
            points = " ".join(
                f"{left + index * step:.0f},{top + height * (1 - row['rps'] / most):.0f}"
                for index, row in enumerate(rows)
            )
            line = f'fill="none" stroke="{colour}" stroke-width="2"'
            parts.append(f'<polyline points="{points}" {line}/>')
            if panel == 0:
                text(300 + 130 * order, 24, rows[0]["server"], f'fill="{colour}"')
    text(16, 24, "Requests a second against cores", 'font-size="15" font-weight="bold"')
    return "\n".join([*parts, "</svg>", ""])


def measured_section(curves: Curves) -> list[str]:
    lines = [
        ([f"{label}: {cores}", *(f"{row['rps']:,.0f}" for row in rows)], rows)
        for label, by_cores in curves.items()
        for cores, rows in by_cores.items()
    ]
    method = (
        f"Requests a second in a closed loop, with {CLIENTS_PER_CORE} connections for each core. "
        "A server has that many cores, and a peer as many `io-threads`. The generator has the "
        "other cores; where none is left it shares the server's, and takes much of their time."
    )
    heading = ["Workload: cores", *(row["server"] for row in lines[0][1])]
    return [prose(method), table(heading, (cells for cells, _ in lines)), f"![Scaling]({PLOT})"]


def model_section(lab: Lab, line_ns: float) -> list[str]:
    rows, checks = [], []
    for workload in WORKLOADS:
        for cores in MODELLED_CORES:
            counts = lab.counts(workload, cores, CPUS[:1])
            rate, limit = counts.throughput(line_ns)
            figures = [f"{counts.cpu_ns:,.0f}", f"{counts.shared_writes():.1f}"]
            figures += [f"{counts.reserved_ns / cores:,.0f}", f"{rate / 1e6:.2f}", limit]
            rows.append([f"{workload.label}: {cores}", *figures])
            if cores == 2:
                modelled = counts.core_ns(line_ns)
                real = lab.counts(workload, 2, CPUS[:2]).cpu_ns
                error = f"{modelled / real - 1:+.0%}"
                checks.append([workload.label, f"{modelled:,.0f}", f"{real:,.0f}", error])
    heading = ["Workload: cores", "CPU, ns", "Shared writes", "Each shard reserved, ns"]
    method = (
        "The first three columns are per request, and are counted with every shard active and all "
        "their threads on one processor. The last two are **modelled** from them by "
        f"`scripts/scaling_model.py`, at {line_ns:g} ns for a line that changes cores. The model "
        "knows nothing of the network card, the kernel's locks or memory bandwidth."
    )
    return [
        prose(method),
        table([*heading, "Million requests a second", "Limited by"], rows),
        "On two processors the model can be checked, by CPU nanoseconds per request:",
        table(["", "Modelled", "Measured", "Error"], checks),
    ]


def main() -> None:
    parts = ["scaling", "packing", "model"]
    parser = option_parser(__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--line-ns", type=float, default=80, help="for a line to change cores")
    options = parser.parse_args()
    for part in parts:
        around(DOCUMENT, part)
    peers = find_peers(options.peer)
    lab = Lab(binaries_of(options), peers)
    allow_many_files()
    for part in options.only or parts:
        if part == "scaling":
            curves = lab.curves()
            (DOCUMENT.parent / PLOT).write_text(plot(curves), encoding="utf-8")
            section = measured_section(curves)
        else:
            section = lab.latency() if part == "packing" else model_section(lab, options.line_ns)
        rewrite(DOCUMENT, part, section)


if __name__ == "__main__":
    run(main)
