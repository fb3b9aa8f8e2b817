#!/usr/bin/env python3
"""Measure readers behind a slow disk, and a replica under a saturating load, beside the peers, and
rewrite those parts of PERF.md.

Nothing is pinned. Syncs are slowed by the library that the storage tests preload, so it needs rustc.
"""

from __future__ import annotations

import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from connection import Connection
from lab import (
    DOCUMENT,
    ROOT,
    MeasureError,
    Server,
    binaries_of,
    find_peers,
    option_parser,
    output_of,
    prose,
    results_of,
    rewrite,
    run,
    running,
    table,
    wait_until,
)

KEYS = "100k"
READS_PER_SECOND = 5000
WRITES_PER_SECOND = 5000
REPLICATED_WRITES = 2_000_000
PROBE_SECONDS = 0.005
POLL_SECONDS = 0.0002


@contextmanager
def beside(load: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(load, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def load_on(loadgen: Path, server: Server, flags: str) -> list[str]:
    return [str(loadgen), "-p", str(server.port), "-r", KEYS, "-d", "32", *flags.split()]


def slow_disk(name: str, command: list[str], loadgen: Path, seconds: int) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        library, switch = Path(directory, "faults.so"), Path(directory, "slow-sync")
        source = str(ROOT / "tests/server/storage/faulty_system.rs")
        output_of(["rustc", "-O", "--edition=2024", "--crate-type=cdylib", source, f"-o{library}"])
        command = ["env", "-C", directory, f"LD_PRELOAD={library}", *command, "--appendonly", "yes"]
        with running(name, [*command, "--auto-aof-rewrite-percentage", "0"]) as server:
            output_of(load_on(loadgen, server, "-t get --prefill -n 1"))
            # Pipelined, since a generator polls for as long as its next send is near.
            writes = f"-t set -c 8 -P 16 --rate {WRITES_PER_SECOND} --duration {seconds + 5}s"
            reads = f"-t get -c 8 --rate {READS_PER_SECOND} --duration {seconds}s --json -"
            tails = []
            for _ in ("usual", "slowed"):
                with beside(load_on(loadgen, server, writes)) as writer:
                    result = results_of(load_on(loadgen, server, reads))[0]
                    if writer.poll() is not None:
                        raise MeasureError(f"the writes to {name} ended early")
                tails.append(result["latency_us"]["p99"])
                switch.touch()
    return [name, *(f"{tail:,.0f}" for tail in tails), f"{tails[1] / tails[0]:.2f}"]


def cpu_by_thread(server: Server) -> Counter[str]:
    threads = Path(f"/proc/{server.pid}/task").iterdir()
    return Counter({it.name: int((it / "schedstat").read_text().split()[0]) for it in threads})


def replica(name: str, command: list[str], loadgen: Path, seconds: int) -> list[str]:
    with ExitStack() as stack:
        primary = stack.enter_context(running(name, [*command, "--repl-diskless-sync-delay", "0"]))
        following = [*command, "--replicaof", "127.0.0.1", str(primary.port)]
        servers = primary, stack.enter_context(running(name, following))
        writer, reader = (stack.enter_context(Connection(server.port)) for server in servers)

        def lag(mark: str) -> float:
            writer.call(f"SET probe {mark}")
            start = time.monotonic()
            wait_until(lambda: reader.call("GET probe") == mark, "a write is copied", POLL_SECONDS)
            return time.monotonic() - start

        wait_until(lambda: reader.info()["master_link_status"] == "up", "the replica has synced")
        output_of(load_on(loadgen, primary, "-t get --prefill -n 1"))
        lag("filled")
        before = [cpu_by_thread(server) for server in servers]
        output_of(load_on(loadgen, primary, f"-t set -P 16 -n {REPLICATED_WRITES}"))
        lag("loaded")
        used = [cpu_by_thread(server) - was for server, was in zip(servers, before, strict=True)]
        lags: list[float] = []
        with beside(load_on(loadgen, primary, f"-t set -P 16 --duration {seconds}s")) as load:
            while load.poll() is None:
                time.sleep(PROBE_SECONDS)
                lags.append(lag(str(len(lags))))
        if load.returncode:
            raise MeasureError(f"the load on {name} failed")
    cuts = statistics.quantiles(lags, n=100, method="inclusive")
    return [
        name,
        *(f"{threads.total() / REPLICATED_WRITES:,.0f}" for threads in used),
        f"{max(used[1].values()) / used[1].total():.0%}",
        *(f"{1000 * cuts[percent - 1]:.1f}" for percent in (50, 99)),
    ]


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--only", action="append", choices=["slow-disk", "replica"])
    parser.add_argument("--seconds", type=int, default=10, help="for each timed load")
    options = parser.parse_args()
    peers, binaries = find_peers(options.peer), binaries_of(options)
    programs = {"minium": binaries / "minium", **peers}
    for part in options.only or ["slow-disk", "replica"]:
        if part == "slow-disk":
            measure, title = slow_disk, "### Readers behind a slow disk"
            heading = ["", "GET p99, µs", "With syncs of 200 ms", "Ratio"]
            method = (
                f"{READS_PER_SECOND:,} GETs and {WRITES_PER_SECOND:,} SETs a second, on separate "
                "connections, under `appendfsync everysec`."
            )
        else:
            measure, title = replica, "### A replica under a saturating load"
            heading = ["", "Primary, ns", "Replica, ns", "Its busiest thread"]
            heading += ["Median lag, ms", "p99, ms"]
            method = (
                "CPU per SET at pipeline 16, with both servers and the load on the same cores. Lag "
                "runs from the primary's reply to a write until a GET on the replica shows it."
            )
        rows = [
            measure(name, [str(program)], binaries / "minium-loadgen", options.seconds)
            for name, program in programs.items()
        ]
        rewrite(DOCUMENT, part, [title, prose(method), table(heading, rows)])


if __name__ == "__main__":
    run(main)
