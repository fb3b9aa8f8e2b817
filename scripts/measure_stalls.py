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
import shlex
import subprocess
import sys
import time
from contextlib import closing
from html import escape
from pathlib import Path

from lab import (
    DOCUMENT,
    MeasureError,
    build,
    find_peers,
    pinned,
    prose,
    rewrite,
    run,
    running,
    table,
    two_cores,
)
from stall_scenarios import (
    ELEMENTS,
    KEYS,
    LONG_READ,
    PROBE_KEY,
    SCENARIOS,
    Link,
    Scenario,
    wait_until,
)

MINIUM = "minium"
RATE, CONNECTIONS = 5000, 8
LEAD_IN_SECONDS = 0.2
MAX_TURN_MS = 2
PLOT = Path("docs/stalls.svg")
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]

# Milliseconds, and the seconds that the work took, by scenario and then by server.
Figures = dict[str, float]
Results = dict[str, dict[str, Figures]]


def longest_turn(link: Link) -> float:
    lines = [line for name, line in link.info("shards").items() if name.startswith("shard")]
    fields = [dict(field.split("=") for field in line.split(",")) for line in lines]
    return max(int(shard["longest_turn_usec"]) for shard in fields) / 1000


def measure(name: str, program: Path, scenario: Scenario, probe: list[str], cpu: int) -> Figures:
    flags = ["--enable-debug-command", "local"]
    flags += ["--shards", str(scenario.shards)] if name == MINIUM else []
    with running(name, pinned(cpu, program, *flags)) as server, closing(Link(server.port)) as link:
        link.call(f"SET {PROBE_KEY} value")
        scenario.prepare(link)
        command = [*probe, "-p", str(server.port), "-c", str(CONNECTIONS), "--rate", str(RATE)]
        command += ["--duration", f"{scenario.seconds}s", "--json", "-", "GET", PROBE_KEY]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            wait_until(
                lambda: (
                    int(link.info("clients")["connected_clients"]) > CONNECTIONS
                    or process.poll() is not None
                )
            )
            link.call("CONFIG RESETSTAT")
            time.sleep(LEAD_IN_SECONDS)
            start = time.monotonic()
            scenario.act(link)
            seconds = time.monotonic() - start
            output = process.communicate()[0]
        if process.returncode:
            raise MeasureError(f"the probe failed, with {name} in '{scenario.name}'")
        latency = json.loads(output)["results"][0]["latency_us"]
        figures = {"p99.9": latency["p99.9"] / 1000, "max": latency["max"] / 1000}
        figures["seconds"] = seconds
        return figures | ({"turn": longest_turn(link)} if name == MINIUM else {})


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


def publish(results: Results, servers: list[str]) -> None:
    def figures(scenarios: list[Scenario]) -> str:
        def row(title: str, by_server: dict[str, Figures]) -> list[str]:
            cells = (
                "{:.2f} ({:.1f} s)".format(by_server[it]["p99.9"], by_server[it]["seconds"])
                for it in servers
            )
            return [title, f"{by_server[MINIUM]['turn']:.2f}", *cells]

        rows = (row(scenario.title, results[scenario.name]) for scenario in scenarios)
        return table(["", "minium's longest turn", *servers], rows)

    method = prose(
        f"A probe sends {RATE:,} GETs a second for {SCENARIOS[0].seconds:g} seconds, in an open loop, "
        f"while the server does one thing to {KEYS:,} keys or to a value of {ELEMENTS:,} elements "
        "(the string has ten bytes for each). Saves and rewrites run under a pipeline of writes "
        "every millisecond, and those to one value include EXPIRE. All of a server's threads and "
        "children share one core, and minium has one shard. The figures are milliseconds: minium's "
        "longest turn in processor time, and then the probe's p99.9 on each server. In brackets is "
        "how long the work took, which may outlast the probe."
    )
    long_read = prose(
        f"A client's own long command is not cut into slices. Here one reads a set of {KEYS:,} "
        f"members while the probe reads a key of another shard. minium has {LONG_READ.shards} shards, "
        "and the probe has connections on each of their cores."
    )
    (DOCUMENT.parent / PLOT).write_text(plot(results, servers), encoding="utf-8")
    picture = f"![The probe's p99.9 in each scenario]({PLOT})"
    rewrite(
        DOCUMENT, "stalls", [method, picture, figures(SCENARIOS), long_read, figures([LONG_READ])]
    )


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
    names = [scenario.name for scenario in [*SCENARIOS, LONG_READ]]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"of {', '.join(names)}; default: all")
    add("--peer", action="append", default=[], metavar="PROGRAM", help="default: those on PATH")
    add("--only", default="", metavar="NAME", help="measure only servers whose name starts so")
    add("--binaries", type=Path, metavar="DIR", help="use these builds, and build nothing")
    add(
        "--results", type=Path, metavar="FILE", help="keep figures here, to measure in several runs"
    )
    add("--probe-under", default="", metavar="COMMAND", help="run the probe as its arguments")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(names):
        parser.error(f"there is no scenario {', '.join(sorted(unknown))}")
    return options


def main() -> None:
    options = parse_options()
    peers = find_peers(options.peer)
    binaries = (options.binaries or build()).absolute()
    programs = {MINIUM: binaries / "minium", **peers}
    for_servers, for_probe = two_cores()
    os.sched_setaffinity(0, [for_probe])
    probe = [*shlex.split(options.probe_under), str(binaries / "minium-loadgen")]
    is_resumed = options.results and options.results.exists()
    results: Results = json.loads(options.results.read_text()) if is_resumed else {}
    everything = [*SCENARIOS, LONG_READ]
    for scenario in (it for it in everything if it.name in (options.scenarios or [it.name])):
        for name in (name for name in programs if name.startswith(options.only)):
            figures = measure(name, programs[name], scenario, probe, for_servers)
            results.setdefault(scenario.name, {})[name] = figures
            shown = "  ".join(f"{what} {figure:7.2f}" for what, figure in figures.items())
            print(f"{scenario.name:11} {name:13} {shown}", flush=True)
            if options.results:
                options.results.write_text(json.dumps(results, indent=1))
    if all(name in results.get(it.name, {}) for it in everything for name in programs):
        publish(results, list(programs))
    if found := misses(results):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    run(main)
