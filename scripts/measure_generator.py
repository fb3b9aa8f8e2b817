#!/usr/bin/env python3
"""Hold the load generator to its own promises, and rewrite those parts of PERF.md.

agreement: where the server is the limit, rate and latency are within 15% of redis-benchmark's, in
plain, TLS and cluster modes, at less CPU for each request. The first peer is the server, and must
have redis-benchmark beside it.
gate: `check --server` passes minium against itself 49 times in 50, and fails one that is 5% slower
9 times in 10.

It needs two idle cores, taskset and openssl. The exit status is 1 if a promise is not kept.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from deployments import cluster, with_tls
from lab import (
    DOCUMENT,
    MeasureError,
    Rounds,
    Server,
    around,
    binaries_of,
    find_peers,
    last_line,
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

MODES = ("Plain", "TLS", "Cluster")
GATED = "--mix get=9,set=1 -r 100k -d 32 --prefill -P 16"
PROCESSES = 4
SLOWDOWN = 0.05


@dataclass(frozen=True)
class Case:
    label: str
    flags: list[str]
    is_judged: bool


CASES = [
    Case("a script", ["-c", "3", "EVAL", "for i = 1, 50000 do end", "0"], is_judged=True),
    Case("SET", ["-t", "set", "-r", "100k", "-P", "16"], is_judged=False),
]


def deploy(stack: ExitStack, mode: str, name: str, command: list[str]) -> list[str]:
    """Starts servers, and returns the flags that reach them."""
    if mode == "TLS":
        return ["-p", str(with_tls(stack, name, command)[1]), "--tls", "--insecure"]
    if mode == "Cluster":
        return ["-p", str(cluster(stack, name, command)[0].port), "--cluster"]
    return ["-p", str(stack.enter_context(running(name, command)).port)]


def crosscheck(command: list[str]) -> tuple[list[str], bool]:
    """A row's cells, and whether the two tools agree."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1, 3):
        raise MeasureError(last_line(done.stderr))
    print(done.stdout, file=sys.stderr)
    rows = {it[0]: it[1:] for it in (re.split(" {2,}", it) for it in done.stdout.splitlines())}
    cells = [cell for name in ("req/s", "p99") for cell in (rows[name][0], rows[name][2])]
    return [*cells, *rows["tool CPU/req"]], done.returncode == 0


def agreement(loadgen: Path, server_cpu: int, options: argparse.Namespace) -> bool:
    name, peer = next(iter(find_peers(options.peer).items()))
    benchmark = str(peer.with_name("redis-benchmark"))
    command = [str(loadgen), "crosscheck", "--strict", "--redis-benchmark", benchmark]
    short = Rounds(options.rounds, options.seconds)
    # In a cluster, redis-benchmark ends a run only on a tick of 250 ms.
    long = Rounds(max(options.rounds // 3, 2), 6 * options.seconds)
    rows, holds = [], True
    for case in CASES:
        for mode in MODES:
            with ExitStack() as stack:
                flags = deploy(stack, mode, name, pinned(server_cpu, peer))
                flags += (long if mode == "Cluster" else short).flags()
                cells, agrees = crosscheck([*command, *flags, *case.flags])
            rows.append([f"{mode}, {case.label}", *cells])
            holds &= agrees or not case.is_judged
    method = (
        f"`minium-loadgen crosscheck` against {name}, over {short}, or {long} in a cluster. The "
        "server has one core, which a cluster's three nodes share, and the tools take turns on "
        "another. The script is a short loop, from 3 connections. SET is at pipeline 16, from 50. "
        "Rates and p99s are redis-benchmark's, each followed by the generator's difference from it, "
        "with its 95% interval. redis-benchmark's CPU time includes its start."
    )
    heading = ["", "Requests/s", "Difference", "p99", "Difference"]
    heading += ["CPU a request: redis-benchmark", "The generator"]
    rewrite(DOCUMENT, "agreement", [prose(method), table(heading, rows)])
    return holds


@contextmanager
def slowed(servers: list[Server], share: float) -> Iterator[None]:
    """Keeps the servers stopped for a share of the time, a millisecond or so at once."""
    is_over = threading.Event()

    def tell(number: signal.Signals) -> float:
        for server in servers:
            os.kill(server.pid, number)
        return time.monotonic()

    def throttle() -> None:
        while share and not is_over.is_set():
            stopped_at = tell(signal.SIGSTOP)
            time.sleep(0.001)
            stopped = tell(signal.SIGCONT) - stopped_at
            is_over.wait(stopped_at + stopped / share - time.monotonic())

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@dataclass(frozen=True)
class Outcome:
    verdict: str
    change: float
    rounds: int
    seconds: float


def check_once(check: list[str], minium: list[str], slowdown: float) -> Outcome:
    with ExitStack() as stack:
        sides: dict[str, list[Server]] = {"old": [], "new": []}
        for name in list(sides) * PROCESSES:
            sides[name].append(stack.enter_context(running(name, minium)))
        flags = [*GATED.split(), "--json", "-"]
        for name, servers in sides.items():
            flags += ["--server", f"{name}={','.join(str(it.port) for it in servers)}"]
        # The pauses themselves would fail p99, and it is the loss of throughput that is to be caught.
        flags += ["--latency-tolerance", "1e6"] if slowdown else []
        with slowed(sides["new"], slowdown):
            start = time.monotonic()
            report = json.loads(output_of([*check, *flags], allowed=(0, 1, 3)))
            seconds = time.monotonic() - start
    new = report["results"][1]
    change = new["versus_first"]["rps"]["value"] - 1
    outcome = Outcome(report["verdict"], change, len(new["rounds"]), seconds)
    print(f"{outcome.verdict}: {change:+.1%}, {outcome.rounds} rounds", file=sys.stderr)
    return outcome


def gate(loadgen: Path, minium: list[str], options: argparse.Namespace) -> bool:
    check = [str(loadgen), "check"]
    check += ["--max-rounds", str(options.max_rounds)] if options.max_rounds else []
    same = [check_once(check, minium, 0) for _ in range(options.runs)]
    slower = [check_once(check, minium, SLOWDOWN) for _ in range(max(options.runs // 5, 1))]

    def count(outcomes: list[Outcome], verdict: str) -> int:
        return sum(it.verdict == verdict for it in outcomes)

    def row(label: str, outcomes: list[Outcome]) -> list[str]:
        return [
            label,
            *(str(count(outcomes, verdict)) for verdict in ("pass", "fail", "too_noisy")),
            f"{statistics.mean(it.change for it in outcomes):+.1%}",
            f"{statistics.median(it.rounds for it in outcomes):.0f}",
            f"{statistics.median(it.seconds for it in outcomes):.1f}",
        ]

    method = (
        f"Runs of `minium-loadgen check {GATED}`, each on {PROCESSES} new processes of minium for "
        "either side. They share one core. The slower side is the same program, stopped for a "
        f"millisecond at a time, for {SLOWDOWN:.0%} of the time, and only its throughput is judged."
    )
    heading = ["", "Passed", "Failed", "Too noisy", "Mean change", "Median rounds", "Seconds"]
    rows = [row("Against itself", same), row(f"{SLOWDOWN:.0%} slower", slower)]
    rewrite(DOCUMENT, "gate", [prose(method), table(heading, rows)])
    passes, catches = count(same, "pass"), count(slower, "fail")
    return 50 * passes >= 49 * len(same) and 10 * catches >= 9 * len(slower)


def main() -> None:
    parts = ["agreement", "gate"]
    parser = option_parser(__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=parts)
    add("--rounds", type=int, default=16, help="of each row of agreement")
    add("--seconds", type=float, default=0.5, help="of each of those rounds")
    add("--runs", type=int, default=50, help="of the gate against itself")
    add("--max-rounds", type=int, help="of each of those runs (default: the gate's own)")
    options = parser.parse_args()
    for part in parts:
        around(DOCUMENT, part)
    binaries, (server_cpu, generator_cpu) = binaries_of(options), two_cores()
    os.sched_setaffinity(0, {generator_cpu})
    loadgen = binaries / "minium-loadgen"
    minium = pinned(server_cpu, binaries / "minium", "--shards", "1")
    measures = {
        "agreement": lambda: agreement(loadgen, server_cpu, options),
        "gate": lambda: gate(loadgen, minium, options),
    }
    if missed := [part for part in options.only or parts if not measures[part]()]:
        raise MeasureError(f"the promise is not kept for: {', '.join(missed)}")


if __name__ == "__main__":
    run(main)
