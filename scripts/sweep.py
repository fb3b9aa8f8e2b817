#!/usr/bin/env python3
"""Time every data command, on a small and a large value, beside the peers.

A figure is the server's CPU time for each request, at pipeline 16. The cases are in
benches/sweep.txt. The sweep fails if one of minium's data commands has no case, or if the ratios
to the best peer miss --floor or --mean.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import shlex
import socket
import statistics
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from lab import (
    ROOT,
    MeasureError,
    Server,
    binaries_of,
    cpu_ns,
    find_peers,
    option_parser,
    run,
    running,
    table,
)

CASES = ROOT / "benches" / "sweep.txt"
PIPELINE = 16
MAX_CONNECTIONS = 16
# Slow commands get fewer connections and fewer rounds, so that no row takes long.
ROUND_NS = 2_000_000
MAX_ROUNDS = 3
# A row with a lower ratio gets three times the passes, as it may decide the verdict.
CLOSE_RATIO = 1.3
MAX_SETTLING_SECONDS = 0.5
DATA_CATEGORIES = ("read", "write", "keyspace")
KEYS = (b"k", b"j", b"d")

# Replies are not parsed, which would take longer than making them. This marks the end of some.
PING, PONG = b"*1\r\n$4\r\nPING\r\n", b"+PONG\r\n"
ERROR = re.compile(rb"(?:^|\r\n)-([A-Z]{3,} [ -~]*)")
BULK_HEADER = re.compile(rb"\$\d+\r\n")
PLACEHOLDER = re.compile(rb"\{(\w+)\}")

Template = list[list[bytes]]
Values = dict[bytes, bytes]


@dataclass
class Case:
    text: str
    request: Template
    undo: Template


@dataclass
class Section:
    name: str
    sizes: list[int]
    for_each_element: Template = field(default_factory=list)
    once: Template = field(default_factory=list)
    captures: dict[bytes, Template] = field(default_factory=dict)
    cases: list[Case] = field(default_factory=list)


def template(text: str) -> Template:
    commands = (shlex.split(command) for command in text.split(" ; "))
    return [[word.encode() for word in words] for words in commands if words]


def read_cases() -> tuple[list[Section], set[str]]:
    """The sections, and the names of the commands that have a case or are excused from one."""
    sections: list[Section] = []
    covered: set[str] = set()
    for line in CASES.read_text(encoding="utf-8").replace("\\\n", " ").splitlines():
        mark, _, rest = line.partition(" ")
        if mark == "=":
            name, *sizes = rest.split()
            sections.append(Section(name, [int(size) for size in sizes]))
        elif mark == "+":
            sections[-1].for_each_element += template(rest)
        elif mark == "!":
            sections[-1].once += template(rest)
        elif mark == "$":
            name, _, command = rest.partition(" ")
            sections[-1].captures[name.encode()] = template(command)
        elif mark == "-":
            covered.add(rest.split()[0].lower())
        elif mark not in ("", "#"):
            request, _, undo = line.partition(" | ")
            undo = undo.replace("REFILL", "COPY original:k {k} REPLACE")
            sections[-1].cases.append(Case(request.strip(), template(request), template(undo)))
            words = request.lower().split()
            covered |= {words[0], "|".join(words[:2])}
    return sections, covered


def encode(commands: Template, values: Values) -> bytes:
    pieces = []
    for words in commands:
        pieces.append(b"*%d\r\n" % len(words))
        for word in words:
            if b"{" in word:
                word = PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word)
            pieces.append(b"$%d\r\n%b\r\n" % (len(word), word))
    return b"".join(pieces)


class Client:
    """The connections to one server."""

    def __init__(self, server: Server, stack: ExitStack) -> None:
        self.name, self.pid = server.name, server.pid
        self.threads = Path(f"/proc/{server.pid}/task")
        self.connections = [
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
            for _ in range(MAX_CONNECTIONS)
        ]
        self.buffer = memoryview(bytearray(1 << 20))
        self.values: Values = {}

    def call(self, requests: bytes) -> bytes:
        self.connections[0].sendall(requests + PING)
        replies = bytearray()
        while not replies.endswith(PONG):
            replies += self.receive(self.connections[0])
        return bytes(replies[: -len(PONG)])

    def receive(self, connection: socket.socket) -> memoryview:
        count = connection.recv_into(self.buffer)
        if not count:
            raise MeasureError(f"{self.name} closed a connection")
        return self.buffer[:count]

    def is_running(self) -> bool:
        for thread in os.listdir(self.threads):
            path, ended = f"{self.threads}/{thread}/stat", (FileNotFoundError, ProcessLookupError)
            with suppress(*ended), open(path, "rb", buffering=0) as stat:
                if b") R " in stat.read(64):
                    return True
        return False

    def cpu_ns(self) -> int:
        """Waits for the server to be idle, so that work left to other threads is counted too."""
        deadline = time.monotonic() + MAX_SETTLING_SECONDS
        while self.is_running() and time.monotonic() < deadline:
            time.sleep(0.0001)
        return cpu_ns(self.pid)

    def time_round(self, pipelines: list[bytes]) -> int:
        before = self.cpu_ns()
        for connection, pipeline in zip(self.connections, pipelines, strict=False):
            connection.sendall(pipeline + PING)
        for connection in self.connections[: len(pipelines)]:
            tail = b""
            while not tail.endswith(PONG):
                tail = tail[-len(PONG) :] + self.receive(connection)[-len(PONG) :]
        return self.cpu_ns() - before

    def fill(self, section: Section, size: int) -> str | None:
        """Makes the section's value, and a copy for each request of a round. Gives any error."""
        self.values = {b"n": b"%d" % size, b"h": b"%d" % (size // 2), b"v": text_of(size)}
        self.values[b"newline"] = b"\n"
        requests = [b"FLUSHALL\r\n"]
        for name, first in [(b"k", 0), (b"j", size // 2)]:
            if name == b"j" and not any("{j}" in case.text for case in section.cases):
                continue
            values = self.values | {b"k": b"original:" + name}
            for element in range(first, first + size) if section.for_each_element else []:
                numbers = {b"e": b"%d" % element, b"e3": b"%03d" % (element % 1000)}
                requests.append(encode(section.for_each_element, values | numbers))
            requests.append(encode(section.once, values))
            copy = [[b"COPY", b"original:" + name, b"{%b}" % name]]
            requests.append(self.encode_each(copy, range(MAX_CONNECTIONS * PIPELINE)))
        if error := ERROR.search(self.call(b"".join(requests))):
            return error[1].decode()
        for name, command in ({b"dump": template("DUMP {k}")} | section.captures).items():
            reply = self.call(self.encode_each(command, [0]))
            self.values[name] = BULK_HEADER.split(reply, maxsplit=1)[-1][:-2]
        return None

    def encode_each(self, commands: Template, numbers: Iterable[int]) -> bytes:
        keys = ({name: b"%b:%d" % (name, number) for name in KEYS} for number in numbers)
        return b"".join(encode(commands, self.values | own) for own in keys)


def text_of(size: int) -> bytes:
    """Hexadecimal digits, which do not compress much."""
    return hashlib.shake_128().hexdigest(size // 2).encode()


def first_cost(client: Client, case: Case, shows_replies: bool) -> int | str:
    """The cost of one pipeline and of undoing it, or the error that it gets."""
    before = client.cpu_ns()
    replies = client.call(client.encode_each(case.request, range(PIPELINE)))
    undone = client.call(client.encode_each(case.undo, range(PIPELINE)))
    if shows_replies:
        print(f"  {client.name}: {len(replies) // PIPELINE} bytes, {replies[:50]!r}")
    error = ERROR.search(replies[:4096]) or ERROR.search(undone)
    return error[1].decode() if error else client.cpu_ns() - before


def measure(clients: list[Client], case: Case, options: argparse.Namespace) -> dict[str, float]:
    """Nanoseconds for each request, on each server that has the command."""
    first = {client: first_cost(client, case, options.replies) for client in clients}
    if isinstance(first[clients[0]], str):
        raise MeasureError(f"{case.text}: {first[clients[0]]}")
    able = {client: cost for client, cost in first.items() if isinstance(cost, int)}
    pipelines_in_time = ROUND_NS // max(1, *able.values())
    connections = max(1, min(MAX_CONNECTIONS, 2 * pipelines_in_time))
    rounds = MAX_ROUNDS if pipelines_in_time else 1
    numbers = range(connections * PIPELINE)
    samples: dict[str, list[int]] = {client.name: [] for client in able}
    groups = [numbers[start : start + PIPELINE] for start in numbers[::PIPELINE]]
    pipelines = {it: [it.encode_each(case.request, group) for group in groups] for it in able}
    undo = clients[0].encode_each(case.undo, numbers)
    costs: dict[str, float] = {}
    for passes in options.passes, 2 * options.passes:
        for client in list(able) * passes:
            for _ in range(rounds):
                samples[client.name].append(client.time_round(pipelines[client]))
                if undo:
                    client.call(undo)
        # Other work on the machine only adds to a round's cost, by emptying the caches.
        costs = {name: sorted(ns)[len(ns) // 4] / len(numbers) for name, ns in samples.items()}
        if (ratio_of(costs) or CLOSE_RATIO) >= CLOSE_RATIO:
            break
    return costs


def ratio_of(costs: dict[str, float]) -> float | None:
    ours, *theirs = costs.values()
    return min(theirs) / ours if theirs else None


def commands_without_case(minium: Client, covered: set[str]) -> list[str]:
    listed = minium.call("".join(f"ACL CAT {name}\r\n" for name in DATA_CATEGORIES).encode())
    names = {line for line in listed.decode().split() if line[0] not in "*$"}
    return sorted(name for name in names - covered if not name.endswith("|help"))


def start(options: argparse.Namespace, stack: ExitStack) -> list[Client]:
    minium = binaries_of(options) / "minium"
    commands = {"minium": [str(minium), "--shards", str(options.shards)]}
    commands |= {name: [str(path)] for name, path in find_peers(options.peer).items()}
    if options.shards == 1:
        # With one core for all, and no wake-up preempting, a server finds every connection's
        # requests waiting, as it does at full load.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    servers = [stack.enter_context(running(name, words)) for name, words in commands.items()]
    return [Client(server, stack) for server in servers]


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    parser.add_argument("rows", nargs="*", help="patterns that choose rows, as in 'hash.*SCAN'")
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument(
        "--passes", type=int, default=5, help="turns that each server gets at a row"
    )
    parser.add_argument("--floor", type=float, default=0, help="the least ratio that passes")
    parser.add_argument("--mean", type=float, default=0, help="the least geometric mean")
    parser.add_argument("--replies", action="store_true", help="show how each reply starts")
    return parser.parse_args()


def main() -> None:
    options, (sections, covered) = parse_options(), read_cases()
    chosen = re.compile("|".join(options.rows), re.IGNORECASE)
    rows: list[tuple[float | None, list[str]]] = []
    with ExitStack() as stack:
        clients = start(options, stack)
        missing = commands_without_case(clients[0], covered)
        for section, size in ((it, size) for it in sections for size in it.sizes):
            labelled = ((f"{section.name} {size}: {case.text}", case) for case in section.cases)
            cases = [(label, case) for label, case in labelled if chosen.search(label)]
            errors = {client: client.fill(section, size) for client in clients if cases}
            if error := errors.get(clients[0]):
                raise MeasureError(f"{section.name}: {error}")
            able = [client for client, error in errors.items() if not error]
            for label, case in cases:
                if options.replies:
                    print(label)
                costs = measure(able, case, options)
                ratio = ratio_of(costs)
                cells = [f"{costs[it.name]:,.0f}" if it.name in costs else "" for it in clients]
                rows.append((ratio, [label[:72], *cells, f"{ratio:.2f}" if ratio else ""]))

    rows.sort(key=lambda row: row[0] or float("inf"))
    heading = ["CPU ns per request", *(client.name for client in clients), "Best peer / minium"]
    print(table(heading, (cells for _, cells in rows)))
    ratios = [ratio for ratio, _ in rows if ratio]
    if not ratios:
        raise MeasureError("no row was compared with a peer")
    mean = statistics.geometric_mean(ratios)
    print(f"\n{len(ratios)} rows: geometric mean {mean:.2f}, least {ratios[0]:.2f}")
    sys.stdout.flush()
    if missing:
        raise MeasureError(f"{CASES.name} has no case for {', '.join(missing)}")
    if ratios[0] < options.floor or mean < options.mean:
        raise MeasureError("the ratios miss --floor or --mean")


if __name__ == "__main__":
    run(main)
