#!/usr/bin/env python3
"""Times a take-over under load, kills either side of many more, and puts that in PERF.md."""

from __future__ import annotations

import itertools
import random
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from connection import ask, info
from lab import (
    DOCUMENT,
    MeasureError,
    around,
    binaries_of,
    is_listening,
    option_parser,
    prose,
    reserved_port,
    resident_bytes,
    rewrite,
    run,
    table,
    wait_until,
)

VALUE_BYTES = 100
PIPELINE = 200


class Site:
    """A port and a directory, and the processes that have been started there."""

    def __init__(self, command: list[str], directory: Path, port: int) -> None:
        self.command = [*command, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self.command += ["--takeover-socket", "takeover", "--enable-debug-command", "yes"]
        self.command += ["--repl-diskless-sync-delay", "0"]
        self.directory, self.port = directory, port
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, *flags: str) -> subprocess.Popen[bytes]:
        with (self.directory / "log").open("a") as log:
            command = [*self.command, *flags]
            process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def log(self) -> str:
        return (self.directory / "log").read_text()

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def call(self, line: str) -> Any:
        return ask(self.port, line)

    def info(self, field: str) -> str | None:
        return info(self.port).get(field)

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        def holds() -> bool:
            if all(it.poll() is not None for it in self.processes):
                raise MeasureError(f"the server stopped before {what}\n{self.log()}")
            return condition()

        wait_until(holds, what, pause=0.005)

    def serve(self, *flags: str) -> None:
        self.start(*flags)
        self.wait_until("it listens", lambda: is_listening(self.port))
        self.wait_until("it has loaded", lambda: self.info("loading") == "0")

    def stop(self) -> None:
        while self.processes:
            self.processes[-1].kill()
            self.processes.pop().wait()


@contextmanager
def started(command: list[str], *flags: str) -> Iterator[Site]:
    with reserved_port() as port, tempfile.TemporaryDirectory() as directory:
        site = Site(command, Path(directory), port)
        try:
            site.serve(*flags)
            yield site
        finally:
            site.stop()


@contextmanager
def filled(command: list[str], keys: int) -> Iterator[Site]:
    with started(command) as site:
        site.call(f"DEBUG POPULATE {keys} key {VALUE_BYTES}")
        if site.info("aof_enabled") == "1":
            # DEBUG POPULATE is not logged.
            site.call("BGREWRITEAOF")
            site.wait_until("it is logged", lambda: site.info("aof_rewrite_in_progress") == "0")
        yield site


@contextmanager
def replica_of(site: Site, program: str) -> Iterator[Site]:
    with started([program, "--shards", "1"], "--replicaof", "127.0.0.1", str(site.port)) as replica:
        replica.wait_until("it has synced", lambda: replica.info("master_link_status") == "up")
        yield replica


class Writer(threading.Thread):
    """Counts in a key, with other writes in each pipeline, and reconnects when it is cut off."""

    def __init__(self, site: Site, key: str, others: bytes) -> None:
        super().__init__()
        self.site, self.key, self.others = site, key, others
        self.count, self.refusals, self.losses, self.longest_wait = 0, 0, 0, 0.0
        self.is_over = False

    def run(self) -> None:
        request, last = self.others + f"INCR {self.key}\r\n".encode(), time.monotonic()
        skipped = len(b"+OK\r\n") * self.others.count(b"\n")
        while not self.is_over:
            try:
                with self.site.connect() as connection, connection.makefile("rb") as replies:
                    while not self.is_over:
                        connection.sendall(request)
                        replies.read(skipped)
                        if not (reply := replies.readline()).endswith(b"\n"):
                            break
                        self.losses += int(reply[1:]) <= self.count
                        self.count, now = int(reply[1:]), time.monotonic()
                        self.longest_wait, last = max(self.longest_wait, now - last), now
                        if not self.others:
                            time.sleep(0.001)
            except ConnectionRefusedError:
                self.refusals += 1
                time.sleep(0.005)
            except ConnectionError:
                pass

    def stop(self) -> None:
        self.is_over = True
        self.join()


@contextmanager
def loaded(site: Site, keys: int, pipeline: int) -> Iterator[list[Writer]]:
    chosen = (random.randrange(keys) for _ in range(pipeline))
    sets = b"".join(b"SET key:%d %s\r\n" % (key, b"w" * VALUE_BYTES) for key in chosen)
    writers = [Writer(site, "probe", b""), Writer(site, "bulk", sets)]
    with ExitStack() as stack:
        for writer in writers:
            writer.start()
            stack.callback(writer.stop)
        while not all(writer.count for writer in writers):
            time.sleep(0.001)
        yield writers


def check_whole(site: Site, keys: int, writers: list[Writer]) -> None:
    if any(writer.refusals for writer in writers):
        raise MeasureError(f"a connection was refused\n{site.log()}")
    is_behind = (it.losses or int(site.call(f"GET {it.key}") or 0) < it.count for it in writers)
    if any(is_behind) or site.call("DBSIZE") != keys + len(writers):
        raise MeasureError(f"a write was lost\n{site.log()}")


def check_copies(site: Site, replica: Site) -> None:
    """The replica, without a second full sync, and any log must hold what the server does."""
    field, digest = "master_repl_offset", site.call("DEBUG DIGEST")
    replica.wait_until("it has caught up", lambda: replica.info(field) == site.info(field))
    if replica.call("DEBUG DIGEST") != digest or replica.log().count("keys from the primary") != 1:
        raise MeasureError(f"the replica did not go on\n{site.log()}{replica.log()}")
    if site.info("aof_enabled") == "1":
        site.stop()
        site.serve()
        if site.call("DEBUG DIGEST") != digest:
            raise MeasureError(f"the log differs from the data\n{site.log()}")


def resident(process: subprocess.Popen[bytes]) -> int:
    with suppress(OSError, MeasureError):
        return resident_bytes(process.pid)
    return 0


def take_over(command: list[str], keys: int, pipeline: int) -> tuple[float, list[str]]:
    """Returns how long it took, and a row of figures."""
    with filled(command, keys) as site:
        with loaded(site, keys, pipeline) as writers:
            old, (probe, bulk), start = site.processes[0], writers, time.monotonic()
            before, batches, new = resident(old), bulk.count, site.start("--take-over")
            peak = before
            while old.poll() is None:
                if new.poll() is not None:
                    raise MeasureError(site.log())
                peak = max(peak, resident(old) + resident(new))
                time.sleep(0.005)
            seconds, batches = time.monotonic() - start, bulk.count - batches
            time.sleep(0.3)
        check_whole(site, keys, writers)
    row = [f"{keys:,}", f"{batches * pipeline / seconds:,.0f}", f"{seconds:.1f}"]
    row += [f"{probe.longest_wait * 1000:.0f}", f"{before >> 20:,}", f"{peak >> 20:,}"]
    return seconds, [*row, f"{peak / before:.2f}"]


def kill_one(command: list[str], keys: int, delay: float, kills_old: bool) -> str:
    """Says what came of it, or fails if that breaks a promise."""
    with filled(command, keys) as site, replica_of(site, command[0]) as replica:
        with loaded(site, keys, 10) as writers:
            old, new = site.processes[0], site.start("--take-over")
            time.sleep(delay)
            victim, other = (old, new) if kills_old else (new, old)
            victim.kill()
            victim.wait()
            # A write that is answered from now on is the other's.
            count = writers[0].count + 2
            while other.poll() is None and writers[0].count < count:
                time.sleep(0.002)
            remains = other.poll() is None
        if remains:
            check_whole(site, keys, writers)
            check_copies(site, replica)
            return f"The {'new' if kills_old else 'old'} one serves, whole"
        if ("has taken over" in site.log()) == kills_old:
            raise MeasureError(f"no server remains\n{site.log()}")
    if kills_old:
        return "The old one was killed before the hand-over, and the new one exits"
    return "The new one was killed after the hand-over, as the only server"


def main() -> None:
    parser = option_parser(__doc__, has_peers=False)
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--keys-per-kill", type=int, default=100_000)
    parser.add_argument("--document", type=Path, default=DOCUMENT)
    options = parser.parse_args()
    around(options.document, "takeover")
    program = str(binaries_of(options) / "minium")
    row = take_over([program, "--shards", "2"], options.keys, PIPELINE)[1]

    chance, outcomes = random.Random(1), Counter[str]()
    settings = list(itertools.product(["1", "4"], ["no", "yes"]))
    for index, (shards, appendonly) in enumerate(settings):
        command = [program, "--shards", shards, "--appendonly", appendonly]
        usual = take_over(command, options.keys_per_kill, 10)[0]
        for number, _ in enumerate(range(index, options.kills, len(settings))):
            delay = chance.uniform(0, 1.25 * usual)
            outcomes[kill_one(command, options.keys_per_kill, delay, number % 2 == 0)] += 1

    heading = ["Keys", "SETs a second", "Seconds", "Longest wait, ms", "Resident before, MB"]
    paragraphs = [
        prose(
            f"Two shards, and values of {VALUE_BYTES} bytes. No connection was refused, and no "
            "write lost. A wait includes reconnecting."
        ),
        table([*heading, "Both at their peak, MB", "Ratio"], [row]),
        prose(
            f"Either side was then killed at a random moment, with {options.keys_per_kill:,} keys, "
            "at 1 and 4 shards, with and without the log. A whole server has every acknowledged "
            "write, and so have its log and its replica, which needed no full sync."
        ),
        table(["After a SIGKILL", "Times"], ([it, str(outcomes[it])] for it in sorted(outcomes))),
    ]
    rewrite(options.document, "takeover", paragraphs)


if __name__ == "__main__":
    run(main)
