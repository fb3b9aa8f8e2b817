#!/usr/bin/env python3
"""Measure saving and loading beside the peers, and rewrite that part of PERF.md.

Each server in turn is filled, saves in the foreground, saves in the background under uniform
writes, and is restarted. None is pinned, and all have their default settings but for `save`.
"""

from __future__ import annotations

import argparse
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import (
    DOCUMENT,
    MeasureError,
    build,
    find_peers,
    is_listening,
    last_line,
    output_of,
    prose,
    resident_bytes,
    rewrite,
    run,
    table,
)

POLL_SECONDS = 0.02
LEAD_IN_SECONDS = 0.3


@dataclass(frozen=True)
class Running:
    port: int
    pid: int

    def call(self, command: str) -> str:
        with (
            socket.create_connection(("127.0.0.1", self.port)) as link,
            link.makefile("rb") as replies,
        ):
            link.sendall(f"{command}\r\n".encode())
            line = replies.readline().decode().rstrip()
            if line.startswith("-"):
                raise MeasureError(f"{command}: {line}")
            return replies.read(int(line[1:])).decode() if line.startswith("$") else line[1:]

    def info(self, field: str) -> int:
        lines = self.call("INFO persistence").splitlines()
        return int(dict(line.split(":", 1) for line in lines if ":" in line).get(field, 0))

    def resident(self) -> int:
        return resident_bytes(self.pid)


@contextmanager
def serving(command: list[str], directory: Path) -> Iterator[Running]:
    """Yields once the server has loaded its data."""
    with socket.socket() as reserved, (directory / "log").open("w") as log:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        command = [*command, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        try:
            server = Running(port, process.pid)
            while not is_listening(port) or server.info("loading"):
                if process.poll() is not None:
                    raise MeasureError(last_line((directory / "log").read_text()))
                time.sleep(POLL_SECONDS)
            yield server
        finally:
            process.kill()
            process.wait()


def under_writes(server: Running, load: list[str], seconds: float) -> list[str]:
    """A background save's time and peak memory, and the latencies of the writes around it."""
    command = [*load, "--duration", f"{seconds:.1f}", "--json", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        time.sleep(LEAD_IN_SECONDS)
        before = peak = server.resident()
        start = time.monotonic()
        server.call("BGSAVE")
        while server.info("rdb_bgsave_in_progress"):
            peak = max(peak, server.resident())
            time.sleep(POLL_SECONDS)
        took = time.monotonic() - start
        if writer.poll() is not None:
            raise MeasureError("the writes ended before the save did: raise --patience")
        latency = json.loads(writer.communicate()[0])["results"][0]["latency_us"]
    # A forked child's own pages are not in its parent's figure.
    peak += server.info("rdb_last_cow_size")
    tail = (f"{latency[name] / 1000:.1f}" for name in ("p99", "max"))
    return [f"{took:.2f}", f"{before / 1e9:.2f}", f"{peak / before:.3f}", *tail]


def measure(command: list[str], loadgen: Path, options: argparse.Namespace) -> list[str]:
    with tempfile.TemporaryDirectory(dir=options.directory) as name:
        directory = Path(name)
        with serving(command, directory) as server:
            load = [str(loadgen), "-p", str(server.port), "-t", "set", "--seed", "1"]
            load += ["-r", str(options.keys), "-d", str(options.value_bytes)]
            output_of([*load, "--prefill", "-n", "1", "-P", "16"])
            start = time.monotonic()
            server.call("SAVE")
            save = time.monotonic() - start
            load += ["--rate", str(options.rate), "-P", "16"]
            background = under_writes(server, load, 1 + options.patience * save)
        start = time.monotonic()
        with serving(command, directory) as server:
            restart = time.monotonic() - start
            if int(server.call("DBSIZE")) != options.keys:
                raise MeasureError("keys were lost")
        size = (directory / "dump.rdb").stat().st_size
        return [f"{size / 1e9:.2f}", f"{save:.2f}", f"{restart:.2f}", *background]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peer", action="append", default=[], metavar="PROGRAM", help="default: those on PATH")
    add("--only", metavar="NAME", help="measure only servers whose name starts with this")
    add("--binaries", type=Path, metavar="DIR", help="use these builds, and build nothing")
    add("--directory", type=Path, metavar="DIR", help="where the files go; not a tmpfs")
    add("--keys", type=int, default=7_000_000)
    add("--value-bytes", type=int, default=256)
    add("--rate", type=int, default=50_000, help="writes a second during the background save")
    add("--patience", type=float, default=3, help="how many times SAVE's time the writes last")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    peers = find_peers(options.peer)
    binaries = (options.binaries or build()).absolute()
    programs = {"minium": binaries / "minium", **peers}
    rows = [
        [name, *measure([str(program)], binaries / "minium-loadgen", options)]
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
