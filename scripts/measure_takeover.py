#!/usr/bin/env python3
"""Times a take-over under load, and kills either side of many more at random moments."""

from __future__ import annotations

import argparse
import random
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lab import MeasureError, build, is_listening, prose, resident_bytes, run, table

VALUE_BYTES = 100
PIPELINE = 200


class Site:
    """A port and a directory, and the processes that have been started there."""

    def __init__(self, command: list[str], directory: Path, port: int) -> None:
        self.command = [*command, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self.command += ["--takeover-socket", "takeover", "--enable-debug-command", "yes"]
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

    def number(self, line: str) -> int:
        with self.connect() as connection:
            connection.sendall(f"{line}\r\n".encode())
            reply = connection.makefile("rb").readline()
        if reply[:1] not in (b":", b"+"):
            raise MeasureError(f"{line}: {reply!r}")
        return int(reply[1:]) if reply[:1] == b":" else 0


@contextmanager
def filled(command: list[str], keys: int) -> Iterator[Site]:
    with socket.socket() as reserved, tempfile.TemporaryDirectory() as directory:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        site = Site(command, Path(directory), reserved.getsockname()[1])
        try:
            first = site.start()
            while not is_listening(site.port):
                if first.poll() is not None:
                    raise MeasureError(site.log())
                time.sleep(0.005)
            site.number(f"DEBUG POPULATE {keys} key {VALUE_BYTES}")
            yield site
        finally:
            for process in site.processes:
                process.kill()
                process.wait()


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
    is_behind = (it.losses or site.number(f"INCRBY {it.key} 0") < it.count for it in writers)
    if any(is_behind) or site.number("DBSIZE") != keys + len(writers):
        raise MeasureError(f"a write was lost\n{site.log()}")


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
    with filled(command, keys) as site:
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
            return f"The {'new' if kills_old else 'old'} one serves, whole"
        if ("has taken over" in site.log()) == kills_old:
            raise MeasureError(f"no server remains\n{site.log()}")
    if kills_old:
        return "The old one was killed before the hand-over, and the new one exits"
    return "The new one was killed after the hand-over, as the only server"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, help="a directory with minium")
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--keys-per-kill", type=int, default=100_000)
    parser.add_argument("--shards", default="2")
    parser.add_argument("--appendonly", choices=["yes", "no"], default="no")
    options = parser.parse_args()
    command = [str((options.binaries or build()).absolute() / "minium"), "--shards", options.shards]
    command += ["--appendonly", options.appendonly]
    heading = ["Keys", "SETs a second", "Seconds", "Longest wait, ms", "Resident before, MB"]
    row = take_over(command, options.keys, PIPELINE)[1]
    print(prose("No connection was refused, and no write lost. A wait includes reconnecting."))
    print("", table([*heading, "Both at their peak, MB", "Ratio"], [row]), sep="\n", end="\n\n")
    usual, chance = take_over(command, options.keys_per_kill, 10)[0], random.Random(1)
    outcomes = Counter(
        kill_one(command, options.keys_per_kill, chance.uniform(0, usual), number % 2 == 0)
        for number in range(options.kills)
    )
    print(table(["After a SIGKILL", "Times"], ([it, str(outcomes[it])] for it in sorted(outcomes))))


if __name__ == "__main__":
    run(main)
