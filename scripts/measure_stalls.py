#!/usr/bin/env python3
"""Measure how long housekeeping holds up other clients, beside the peers, and rewrite that part of
PERF.md and its plot.

In each scenario a fresh server is filled, and then does one thing while a probe sends it GETs in an
open loop. The exit status is 1 if one of minium's turns is too long, or a peer's p99.9 is lower.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from html import escape
from pathlib import Path

from lab import (
    COLOURS,
    DOCUMENT,
    MeasureError,
    Server,
    binaries_of,
    find_peers,
    option_parser,
    pinned,
    prose,
    rewrite,
    run,
    running,
    table,
    two_cores,
    wait_until,
)
from stall_scenarios import ELEMENTS, KEYS, PROBE_KEY, SCENARIOS, Link, Scenario

MINIUM = "minium"
# At a higher rate the probe would never sleep.
RATE, CONNECTIONS, SECONDS = 1000, 8, 2
LEAD_IN_SECONDS = 0.2
MAX_TURN_MS = 2
PLOT = Path("docs/stalls.svg")

# Milliseconds, and the seconds that the work took, by scenario and then by server.
Figures = dict[str, float]
Results = dict[str, dict[str, Figures]]


def longest_turn(link: Link) -> float:
    turns = re.findall(r"longest_turn_usec=(\d+)", link.call("INFO shards"))
    return max(map(int, turns)) / 1000


def move(server: Server, cpus: list[int]) -> None:
    for thread in Path(f"/proc/{server.pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cpus)


@contextmanager
def prepared(commands: dict[str, list[str]], scenario: Scenario) -> Iterator[list[Server]]:
    """Fills the servers side by side, which saves time, and leaves each stopped on its one core."""

    def prepare(server: Server) -> None:
        own = list(os.sched_getaffinity(server.pid))
        move(server, [*own, *os.sched_getaffinity(0)])
        with Link(server.port) as link:
            link.call(f"SET {PROBE_KEY} value")
            scenario.prepare(link)
        move(server, own)

    with ExitStack() as stack:
        servers = [stack.enter_context(running(*it)) for it in commands.items()]
        with ThreadPoolExecutor() as threads:
            list(threads.map(prepare, servers))
        for server in servers:
            os.kill(server.pid, signal.SIGSTOP)
        yield servers


def act(scenario: Scenario, link: Link) -> float:
    """Returns the seconds that it took. It shares the probe's core, and must not hold that up."""
    with ThreadPoolExecutor(
        initializer=lambda: os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    ) as thread:
        start = time.monotonic()
        thread.submit(scenario.act, link).result()
        return time.monotonic() - start


def measure(server: Server, scenario: Scenario, probe: list[str]) -> Figures:
    command = [*probe, "-p", str(server.port), "-c", str(CONNECTIONS), "--rate", str(RATE)]
    command += ["--duration", f"{SECONDS}s", "--json", "-", "GET", PROBE_KEY]
    os.kill(server.pid, signal.SIGCONT)
    with Link(server.port) as link:
        link.call("PING")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            wait_until(
                lambda: (
                    int(link.info("clients")["connected_clients"]) > CONNECTIONS
                    or process.poll() is not None
                ),
                "the probe has connected",
            )
            link.call("CONFIG RESETSTAT")
            time.sleep(LEAD_IN_SECONDS)
            figures = {"seconds": act(scenario, link)}
            output = process.communicate()[0]
        if server.name == MINIUM:
            figures["turn"] = longest_turn(link)
    os.kill(server.pid, signal.SIGSTOP)
    if process.returncode:
        raise MeasureError(f"the probe failed, with {server.name} in '{scenario.name}'")
    latency = json.loads(output)["results"][0]["latency_us"]
    return {"p99.9": latency["p99.9"] / 1000, "max": latency["max"] / 1000, **figures}


def measure_rounds(
    commands: dict[str, list[str]], scenario: Scenario, probe: list[str], rounds: int
) -> dict[str, Figures]:
    """The median of each figure, since one pause of the machine would decide a round."""
    taken: dict[str, list[Figures]] = {name: [] for name in commands}
    for repeats in [rounds] if scenario.is_repeatable else [1] * rounds:
        with prepared(commands, scenario) as servers:
            for server in servers * repeats:
                figures = measure(server, scenario, probe)
                taken[server.name].append(figures)
                shown = "  ".join(f"{what} {figure:7.2f}" for what, figure in figures.items())
                print(f"{scenario.name:11} {server.name:13} {shown}", flush=True)
    return {
        name: {what: statistics.median(it[what] for it in each) for what in each[0]}
        for name, each in taken.items()
    }


def plot(results: Results, servers: list[str]) -> str:
    left, width, top, step = 290, 440, 80, 24
    values = [
        row[name]["p99.9"] for it in SCENARIOS for row in [results[it.name]] for name in servers
    ]
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    bottom = top + step * len(SCENARIOS)

    def x(millis: float) -> float:
        return round(left + width * (math.log10(millis) - low) / max(high - low, 1), 1)

    def text(at: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{at}" y="{y}" {style}>{escape(words)}</text>'

    title = "The probe's p99.9 while the server works"
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 890 {bottom + 40}" width="890" '
            'font-family="sans-serif" font-size="13" fill="#444" role="img">'
        ),
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(24, 32, title, 'font-size="17" font-weight="bold" fill="#111"'),
        text(24, 54, f"Open loop, {RATE:,} GETs a second. Further left is better."),
    ]
    for millis in (10.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{x(millis)} {top - 12}V{bottom - 6}" stroke="#ccc"/>')
        parts.append(text(x(millis), bottom + 14, f"{millis:g} ms", 'text-anchor="middle"'))
    for index, scenario in enumerate(SCENARIOS):
        y = top + index * step
        parts.append(f'<path d="M{left} {y}h{width}" stroke="#eee"/>')
        parts.append(text(left - 12, y + 4, scenario.title, 'text-anchor="end"'))
        for name, colour in zip(servers, COLOURS, strict=False):
            at = x(results[scenario.name][name]["p99.9"])
            parts.append(f'<circle cx="{at}" cy="{y}" r="5" fill="{colour}" opacity="0.85"/>')
    for index, (name, colour) in enumerate(zip(servers, COLOURS, strict=False)):
        parts.append(f'<circle cx="766" cy="{top + index * step}" r="5" fill="{colour}"/>')
        parts.append(text(780, top + index * step + 4, name))
    return "\n".join([*parts, "</svg>", ""])


def publish(results: Results, servers: list[str], shards: int, rounds: int) -> None:
    def row(scenario: Scenario) -> list[str]:
        by_server = results[scenario.name]
        cells = (
            "{:.2f} ({:.1f} s)".format(by_server[it]["p99.9"], by_server[it]["seconds"])
            for it in servers
        )
        return [scenario.title, f"{by_server[MINIUM]['turn']:.2f}", *cells]

    method = prose(
        f"A probe sends {RATE:,} GETs a second for {SECONDS} seconds, in an open loop, while the "
        f"server does one thing to {KEYS:,} keys or members. The values that are written to during "
        f"a save have {ELEMENTS:,} elements (the string has ten bytes for each). Saves and rewrites "
        "run under a pipeline of writes every millisecond, and those to one value include EXPIRE. "
        f"All of a server's threads and children share one core, and minium has `--shards {shards}`. "
        f"The figures are milliseconds, each the median of {rounds} rounds: minium's longest turn in "
        "processor time, and then the probe's p99.9 on each server. In brackets is how long the "
        "work took, which may outlast the probe."
    )
    (DOCUMENT.parent / PLOT).write_text(plot(results, servers), encoding="utf-8")
    picture = f"![The probe's p99.9 in each scenario]({PLOT})"
    figures = table(["", "minium's longest turn", *servers], map(row, SCENARIOS))
    rewrite(DOCUMENT, "stalls", [method, picture, figures])


def misses(results: Results) -> list[str]:
    found = []
    # The first shows the machine's own noise.
    for scenario in SCENARIOS[1:]:
        peers = dict(results.get(scenario.name, {}))
        if own := peers.pop(MINIUM, None):
            if own["turn"] > MAX_TURN_MS:
                found.append(f"{scenario.name}: a turn took {own['turn']:.2f} ms")
            ahead = (name for name, peer in peers.items() if peer["p99.9"] <= own["p99.9"])
            found += [f"{scenario.name}: {name} has the lower p99.9" for name in ahead]
    return found


def parse_options() -> argparse.Namespace:
    names = [scenario.name for scenario in SCENARIOS]
    parser = option_parser(__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"of {', '.join(names)}; default: all")
    add("--only", default="", metavar="NAME", help="measure only servers whose name starts so")
    add("--rounds", type=int, default=3, metavar="N", help="default: 3")
    add("--shards", type=int, default=1, metavar="N", help="minium's; default: 1")
    add(
        "--results", type=Path, metavar="FILE", help="keep figures here, to measure in several runs"
    )
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(names):
        parser.error(f"there is no scenario {', '.join(sorted(unknown))}")
    return options


def main() -> None:
    options = parse_options()
    peers = find_peers(options.peer)
    binaries = binaries_of(options)
    programs = {MINIUM: binaries / "minium", **peers}
    for_servers, for_probe = two_cores()
    os.sched_setaffinity(0, [for_probe])
    probe = [str(binaries / "minium-loadgen")]
    is_resumed = options.results and options.results.exists()
    results: Results = json.loads(options.results.read_text()) if is_resumed else {}
    commands = {
        name: pinned(for_servers, program, "--enable-debug-command", "local")
        + (["--shards", str(options.shards)] if name == MINIUM else [])
        for name, program in programs.items()
        if name.startswith(options.only)
    }
    for scenario in (it for it in SCENARIOS if it.name in (options.scenarios or [it.name])):
        medians = measure_rounds(commands, scenario, probe, options.rounds)
        results.setdefault(scenario.name, {}).update(medians)
        if options.results:
            options.results.write_text(json.dumps(results, indent=1))
    if all(name in results.get(it.name, {}) for it in SCENARIOS for name in programs):
        publish(results, list(programs), options.shards, options.rounds)
    if found := misses(results):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    run(main)
