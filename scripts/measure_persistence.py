#!/usr/bin/env python3
"""Measure saving and loading beside the peers, and rewrite that part of PERF.md.

Each server in turn is filled, saves in the foreground, saves in the background under uniform
writes, and is restarted. None is pinned, and all have their default settings but for `save`.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from connection import ask, info
from lab import (
    DOCUMENT,
    MeasureError,
    Server,
    binaries_of,
    find_peers,
    option_parser,
    output_of,
    prose,
    resident_bytes,
    rewrite,
    run,
    running,
    table,
    wait_until,
)

POLL_SECONDS = 0.02
LEAD_IN_SECONDS = 0.3


def persistence(server: Server, field: str) -> int:
    return int(info(server.port, "persistence").get(field, 0))


def under_writes(server: Server, load: list[str], seconds: float) -> list[str]:
    """A background save's time and peak memory, and the latencies of the writes around it."""
    command = [*load, "--duration", f"{seconds:.1f}", "--json", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        time.sleep(LEAD_IN_SECONDS)
        before = peak = resident_bytes(server.pid)
        start = time.monotonic()
        ask(server.port, "BGSAVE")
        while persistence(server, "rdb_bgsave_in_progress"):
            peak = max(peak, resident_bytes(server.pid))
            time.sleep(POLL_SECONDS)
        took = time.monotonic() - start
        if writer.poll() is not None:
            raise MeasureError("the writes ended before the save did: raise --patience")
        latency = json.loads(writer.communicate()[0])["results"][0]["latency_us"]
    # A forked child's own pages are not in its parent's figure.
    peak += persistence(server, "rdb_last_cow_size")
    tail = (f"{latency[name] / 1000:.1f}" for name in ("p99", "max"))
    return [f"{took:.2f}", f"{before / 1e9:.2f}", f"{peak / before:.3f}", *tail]


def measure(name: str, command: list[str], loadgen: Path, options: argparse.Namespace) -> list[str]:
    with tempfile.TemporaryDirectory(dir=options.directory) as made:
        directory = Path(made)
        with running(name, command, directory) as server:
            load = [str(loadgen), "-p", str(server.port), "-t", "set", "--seed", "1"]
            load += ["-r", str(options.keys), "-d", str(options.value_bytes)]
            output_of([*load, "--prefill", "-n", "1", "-P", "16"])
            start = time.monotonic()
            ask(server.port, "SAVE")
            save = time.monotonic() - start
            load += ["--rate", str(options.rate), "-P", "16"]
            background = under_writes(server, load, 1 + options.patience * save)
        start = time.monotonic()
        with running(name, command, directory) as server:
            wait_until(lambda: not persistence(server, "loading"), "the snapshot is loaded")
            restart = time.monotonic() - start
            if ask(server.port, "DBSIZE") != options.keys:
                raise MeasureError("keys were lost")
        size = (directory / "dump.rdb").stat().st_size
        return [f"{size / 1e9:.2f}", f"{save:.2f}", f"{restart:.2f}", *background]


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    add = parser.add_argument
    add("--only", metavar="NAME", help="measure only servers whose name starts with this")
    add("--directory", type=Path, metavar="DIR", help="where the files go; not a tmpfs")
    add("--keys", type=int, default=7_000_000)
    add("--value-bytes", type=int, default=256)
    add("--rate", type=int, default=50_000, help="writes a second during the background save")
    add("--patience", type=float, default=3, help="how many times SAVE's time the writes last")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    peers = find_peers(options.peer)
    binaries = binaries_of(options)
    programs = {"minium": binaries / "minium", **peers}
    rows = [
        [name, *measure(name, [str(program)], binaries / "minium-loadgen", options)]
        for name, program in programs.items()
        if name.startswith(options.only or "")
    ]
    heading = ["", "File, GB", "SAVE, s", "Load, s", "BGSAVE, s", "Memory, GB", "Peak / before"]
    method = prose(
        f"{options.keys:,} keys with values of {options.value_bytes} bytes. No server is pinned. "
        f"During BGSAVE, {options.rate:,} SETs a second go to keys drawn evenly, in an open loop "
        "at pipeline 16. "
        "Memory is resident memory before it; a forked child's copied pages count towards the peak."
    )
    figures = table([*heading, "p99, ms", "Worst, ms"], rows)
    rewrite(DOCUMENT, "snapshots", ["### Snapshots", method, figures])


if __name__ == "__main__":
    run(main)
