#!/usr/bin/env python3
"""Holds the load generator to its own promises, on two idle cores.

agreement: rate and latency are within 15% of redis-benchmark's against a peer, in plain, TLS and
cluster modes, at less CPU for each request.
gate: `check --server` passes minium against itself, and catches one that is 5% slower.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab import MeasureError, Server, build, find_peers, output_of, pinned, run, running, two_cores

GATED = "--mix get=9,set=1 -r 100k -d 32 --prefill -P 16 --duration 100ms --json -"
SLOWDOWN = 0.05


def reserve_port(stack: ExitStack) -> int:
    reserved = stack.enter_context(socket.socket())
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return int(reserved.getsockname()[1])


def ask(server: Server, line: str) -> str:
    with socket.create_connection(("127.0.0.1", server.port), 10) as link:
        link.sendall(f"{line}\r\nQUIT\r\n".encode())
        return link.makefile().read()


def plain(stack: ExitStack, command: list[str]) -> list[str]:
    """Like the two below, it starts servers and returns the flags that reach them."""
    return ["-p", str(stack.enter_context(running("the peer", command)).port)]


def tls(stack: ExitStack, command: list[str]) -> list[str]:
    files, port = stack.enter_context(tempfile.TemporaryDirectory()), str(reserve_port(stack))
    certificate, key = f"{files}/certificate", f"{files}/key"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=peer"]
    output_of([*request, "-keyout", key, "-out", certificate])
    flags = ["--tls-port", port, "--tls-auth-clients", "no"]
    plain(stack, [*command, *flags, "--tls-cert-file", certificate, "--tls-key-file", key])
    return ["-p", port, "--tls", "--insecure"]


def cluster(stack: ExitStack, command: list[str]) -> list[str]:
    nodes, buses = [], [reserve_port(stack) for _ in range(3)]
    for index, bus in enumerate(buses):
        flags = ["--cluster-enabled", "yes", "--cluster-port", str(bus)]
        nodes.append(stack.enter_context(running("a node", [*command, *flags])))
        first, end = (16384 * it // len(buses) for it in (index, index + 1))
        ask(nodes[-1], f"CLUSTER ADDSLOTSRANGE {first} {end - 1}")
        ask(nodes[0], f"CLUSTER MEET 127.0.0.1 {nodes[-1].port} {bus}")
    deadline = time.monotonic() + 30
    while not all("cluster_state:ok" in ask(node, "CLUSTER INFO") for node in nodes):
        if time.monotonic() > deadline:
            raise MeasureError("the cluster did not form")
        time.sleep(0.1)
    return ["-p", str(nodes[0].port), "--cluster"]


def agreement(loadgen: list[str], peer: list[str], options: argparse.Namespace) -> bool:
    benchmark = Path(peer[-1]).with_name("redis-benchmark")
    flags = [
        "crosscheck",
        "--strict",
        "--redis-benchmark",
        str(benchmark),
        "-t",
        "set",
        "-r",
        "100k",
    ]
    # In a cluster, redis-benchmark ends a run only on a tick of 250 ms, so rounds must be long.
    flags += ["-P", options.pipeline, "--rounds", options.rounds, "--duration", options.duration]
    statuses = []
    for mode in (plain, tls, cluster):
        with ExitStack() as stack:
            print(f"\n== {mode.__name__}", flush=True)
            command = [*loadgen, *flags, *mode(stack, peer)]
            statuses.append(subprocess.run(command, check=False).returncode)
    return not any(statuses)


@contextmanager
def slowed(server: Server, share: float) -> Iterator[None]:
    """Keeps a server stopped for a share of the time, a millisecond or so at once."""
    is_over = threading.Event()

    def throttle() -> None:
        while share and not is_over.is_set():
            os.kill(server.pid, signal.SIGSTOP)
            stopped_at = time.monotonic()
            time.sleep(0.001)
            stopped = time.monotonic() - stopped_at
            os.kill(server.pid, signal.SIGCONT)
            is_over.wait(stopped_at + stopped / share - time.monotonic())

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def verdicts(loadgen: list[str], minium: list[str], slowdown: float, runs: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    # The pauses themselves would fail p99, and it is the loss of throughput that is to be caught.
    flags = [*GATED.split(), *(["--latency-tolerance", "1e6"] if slowdown else [])]
    for _ in range(runs):
        with running("old", minium) as old, running("new", minium) as new, slowed(new, slowdown):
            servers = ["--server", f"old={old.port}", "--server", f"new={new.port}"]
            report = json.loads(output_of([*loadgen, "check", *servers, *flags], (0, 1, 3)))
        counts[report["verdict"]] += 1
        rounds, change = len(report["results"][0]["rounds"]), report["findings"][0]["measured"]
        print(f"{report['verdict']} after {rounds} rounds: {change}", flush=True)
    return counts


def gate(loadgen: list[str], minium: list[str], runs: int) -> bool:
    same = verdicts(loadgen, minium, 0, runs)
    slower = verdicts(loadgen, minium, SLOWDOWN, max(runs // 5, 1))
    print(f"Against itself: {dict(same)}\n{SLOWDOWN:.0%} slower: {dict(slower)}")
    return same["pass"] >= 0.98 * same.total() and slower["fail"] >= 0.9 * slower.total()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["agreement", "gate"])
    parser.add_argument("--peer", help="a Redis server, with redis-benchmark beside it")
    parser.add_argument("--binaries", type=Path, help="a directory with minium and minium-loadgen")
    parser.add_argument("--pipeline", default="1", help="for agreement")
    parser.add_argument("--rounds", default="5", help="for agreement")
    parser.add_argument("--duration", default="3s", help="of those rounds")
    parser.add_argument("--runs", type=int, default=50, help="of the gate against itself")
    options = parser.parse_args()
    binaries, (server_cpu, generator_cpu) = (options.binaries or build()).absolute(), two_cores()
    os.sched_setaffinity(0, {generator_cpu})
    loadgen = [str(binaries / "minium-loadgen")]
    if options.part == "gate":
        holds = gate(
            loadgen, pinned(server_cpu, binaries / "minium", "--shards", "1"), options.runs
        )
    else:
        peer, *_ = find_peers([options.peer] if options.peer else []).values()
        holds = agreement(loadgen, pinned(server_cpu, peer), options)
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    run(main)
