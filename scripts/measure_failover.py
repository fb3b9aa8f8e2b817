#!/usr/bin/env python3
"""Measure failovers under minium's sentinels and under stock ones, and rewrite that part of PERF.md.

Each group has three sentinels, three minium servers, and a writer each in redis-py and ioredis.
Needs `pip install redis`, and `npm install ioredis` in a directory that NODE_PATH names.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from connection import ask
from lab import (
    DOCUMENT,
    MeasureError,
    binaries_of,
    find_peers,
    option_parser,
    prose,
    reserved_port,
    rewrite,
    run,
    table,
    wait_until,
)

CLIENT_DIRECTORY = Path(__file__).resolve().parent / "failover_clients"
CLIENTS = {
    "redis-py": [sys.executable, str(CLIENT_DIRECTORY / "redis_py.py")],
    "ioredis": ["node", str(CLIENT_DIRECTORY / "ioredis.js")],
}
DOWN_AFTER_MS = 1000
FAILOVER_TIMEOUT_MS = 5000

interrupted = threading.Event()


def until(what: str, condition: Callable[[], object]) -> None:
    """Waits through a node's restart, and ends early if the main thread is interrupted."""

    def holds() -> object:
        if interrupted.wait(0.25):
            raise MeasureError("interrupted")
        with suppress(ConnectionError):
            return condition()
        return False

    wait_until(holds, what, pause=0)


def fields(reply: list[str]) -> dict[str, str]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


class Node:
    """A server or a sentinel, which keeps its port and its file through restarts."""

    def __init__(self, stack: ExitStack, parent: Path, command: list[str], lines: list[str]):
        self.port = stack.enter_context(reserved_port())
        self.directory = parent / str(self.port)
        self.directory.mkdir(parents=True)
        config = self.directory / "conf"
        config.write_text("\n".join([f"port {self.port}", "bind 127.0.0.1", *lines, ""]))
        self.command = [command[0], str(config), *command[1:]]
        self.start()
        stack.callback(self.kill)

    def start(self) -> None:
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, stdout=log, stderr=log
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def call(self, command: str) -> Any:
        return ask(self.port, command)


class Writer:
    """A client that adds numbers to a set, with the time at which each was acknowledged."""

    def __init__(self, stack: ExitStack, command: list[str]):
        self.acknowledged: list[tuple[float, str]] = []
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        for line in self.process.stdout or []:
            self.acknowledged.append((time.monotonic(), line.strip()))

    def first_write_after(self, moment: float) -> float:
        until("a write is taken", lambda: self.acknowledged and self.acknowledged[-1][0] > moment)
        return next(at for at, _ in self.acknowledged if at > moment)


class Group:
    def __init__(
        self, stack: ExitStack, files: Path, minium: Path, sentinels: list[Path], pause: int
    ):
        usual = ["shards 1", 'save ""', "repl-diskless-sync-delay 0"]
        first = Node(stack, files, [str(minium)], usual)
        following = [*usual, f"replicaof 127.0.0.1 {first.port}"]
        self.servers = [first, *(Node(stack, files, [str(minium)], following) for _ in range(2))]
        watching = [
            f"sentinel monitor main 127.0.0.1 {first.port} 2",
            f"sentinel down-after-milliseconds main {DOWN_AFTER_MS}",
            f"sentinel failover-timeout main {FAILOVER_TIMEOUT_MS}",
        ]
        self.sentinels = [Node(stack, files, [str(it), "--sentinel"], watching) for it in sentinels]
        until("the group has formed", self.is_at_rest)
        ports = [str(sentinel.port) for sentinel in self.sentinels]
        self.writers = {
            name: Writer(stack, [*command, name, str(pause), *ports])
            for name, command in CLIENTS.items()
        }

    def primary(self) -> Node:
        port = int(self.sentinels[0].call("SENTINEL GET-MASTER-ADDR-BY-NAME main")[1])
        return next(server for server in self.servers if server.port == port)

    def is_at_rest(self) -> bool:
        port = str(self.primary().port)
        leading = {"flags": "master", "port": port, "num-slaves": "2", "num-other-sentinels": "2"}
        following = {"flags": "slave", "master-port": port, "master-link-status": "ok"}
        return all(
            fields(sentinel.call("SENTINEL MASTER main")).items() >= leading.items()
            and all(
                fields(replica).items() >= following.items()
                for replica in sentinel.call("SENTINEL REPLICAS main")
            )
            for sentinel in self.sentinels
        )

    def await_writes(self, moment: float) -> list[float]:
        return [writer.first_write_after(moment) for writer in self.writers.values()]

    def kill_primary(self) -> list[float]:
        """The seconds until each writer's next write was taken."""
        self.await_writes(time.monotonic())
        old, killed_at = self.primary(), time.monotonic()
        old.kill()
        until("there is a new primary", lambda: self.primary() is not old)
        # The old primary's last replies are read a little after it has died.
        resumed = self.await_writes(killed_at + DOWN_AFTER_MS / 4000)
        old.start()
        until("the old primary follows the new one", self.is_at_rest)
        return [at - killed_at for at in resumed]

    def request_failover(self) -> None:
        old = self.primary()
        self.sentinels[0].call("SENTINEL FAILOVER main")
        until("the request is done", lambda: self.primary() is not old and self.is_at_rest())
        self.await_writes(time.monotonic())

    def count_lost_writes(self, since: float) -> tuple[int, int]:
        """How many were lost, and of how many."""
        lost = total = 0
        for name, writer in self.writers.items():
            written = {number for at, number in list(writer.acknowledged) if at > since}
            lost += len(written.difference(self.primary().call(f"SMEMBERS {name}")))
            total += len(written)
        return lost, total


def measure(
    name: str, minium: Path, sentinels: list[Path], options: argparse.Namespace
) -> list[str]:
    with ExitStack() as stack:
        parent = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        group = Group(stack, parent.absolute() / name, minium, sentinels, options.pause)
        outages = []
        for _ in range(options.failovers):
            outages.append(group.kill_primary())
            print(f"{name}:", *(f"{it:.2f} s" for it in outages[-1]), file=sys.stderr)
        since = time.monotonic()
        for _ in range(options.failovers):
            group.request_failover()
        lost, total = group.count_lost_writes(since)
    by_client = zip(*outages, strict=True)
    times = [f"{pick(it):.2f}" for it in by_client for pick in (statistics.median, max)]
    row = [name, *times, f"{lost:,} of {total:,}"]
    print(*row, sep=" | ", file=sys.stderr)
    return row


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    add = parser.add_argument
    add("--keep", type=Path, metavar="DIR", help="leave the logs and files here")
    add("--failovers", type=int, default=20, help="how many kills, and how many requests")
    add("--pause", type=int, default=10, metavar="MS", help="between one write and the next")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    peers = find_peers(options.peer)
    minium = binaries_of(options) / "minium"
    name, peer = next(iter(peers.items()))
    groups = {
        "3 minium": [minium] * 3,
        f"2 minium, 1 {name}": [minium, minium, peer],
        f"1 minium, 2 {name}": [minium, peer, peer],
        **{f"3 {name}": [peer] * 3 for name, peer in peers.items()},
    }
    # They do little but wait, so all run at once.
    with ThreadPoolExecutor(len(groups)) as pool:
        try:
            rows = list(pool.map(lambda it: measure(it, minium, groups[it], options), groups))
        finally:
            interrupted.set()
    method = prose(
        f"Seconds from SIGKILL of the primary to a client's next accepted write, in "
        f"{options.failovers} failovers with `down-after-milliseconds {DOWN_AFTER_MS}`. Then the "
        f"acknowledged writes that were lost in {options.failovers} more, by SENTINEL FAILOVER to "
        f"the first sentinel. The three servers are minium. Each client writes, or tries again, "
        f"{options.pause} ms after its last reply."
    )
    times = [f"{client}, {figure}" for client in CLIENTS for figure in ("median", "worst")]
    rewrite(DOCUMENT, "failover", [method, table(["Sentinels", *times, "Lost on request"], rows)])


if __name__ == "__main__":
    run(main)
