#!/usr/bin/env python3
"""Move a third of a cluster's slots under writes, and rewrite that part of PERF.md.

Each server in turn forms a cluster of three primaries. The first is filled, and its 5,461 slots move to
the second. It fails if a write is lost or repeated, or if a request to minium waits too long.
Only the peers that are named are measured, and they must be Redis 8.4 or Valkey 9, or later.
"""

from __future__ import annotations

import argparse
import binascii
import gc
import itertools
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from connection import Connection, Refusal
from deployments import SLOT_RANGES, cluster
from lab import (
    DOCUMENT,
    PATIENCE_SECONDS,
    MeasureError,
    binaries_of,
    find_peers,
    option_parser,
    prose,
    rewrite,
    run,
    table,
)

MOVING_TAG, STAYING_KEY = "{b}", "c"
BATCH = 50
POLL_SECONDS = 0.05
LENGTHS = {"hash": "HLEN", "set": "SCARD", "zset": "ZCARD", "list": "LLEN", "stream": "XLEN"}
TEXT = "x" * 32


def moving_names(count: int) -> list[str]:
    names = (f"key:{number}" for number in itertools.count())
    inside = (it for it in names if binascii.crc_hqx(it.encode(), 0) % 16384 <= SLOT_RANGES[0][1])
    return list(itertools.islice(inside, count))


def large_values(elements: int) -> Iterator[str]:
    for start in range(0, elements, 100):
        numbers = range(start, min(start + 100, elements))
        yield f"HSET {MOVING_TAG}hash " + " ".join(f"old:{n} {TEXT}" for n in numbers)
        yield f"SADD {MOVING_TAG}set " + " ".join(f"old:{n}" for n in numbers)
        yield f"ZADD {MOVING_TAG}zset " + " ".join(f"{n} old:{n}" for n in numbers)
        yield f"RPUSH {MOVING_TAG}list " + " ".join(TEXT for _ in numbers)
        yield f"APPEND {MOVING_TAG}string " + TEXT * len(numbers)
        yield from (f"XADD {MOVING_TAG}stream 1-{n + 1} field {TEXT}" for n in numbers)


class Writer:
    """Follows MOVED as a cluster's client does, and knows what each write must be answered."""

    def __init__(self, source: Connection, target: Connection, names: list[str], elements: int):
        self.owner, self.target, self.names, self.elements = source, target, names, elements
        self.counts: Counter[str] = Counter()
        self.random = random.Random(1)
        self.batches = 0
        self.waits: list[float] = []

    def next_batch(self) -> list[tuple[str, object]]:
        """Each large value gains an element. The sorted set also loses one that is not named."""
        self.batches += 1
        number, length = self.batches, self.elements + self.batches
        batch: list[tuple[str, object]] = [
            (f"HSET {MOVING_TAG}hash new:{number} {TEXT}", 1),
            (f"SADD {MOVING_TAG}set new:{number}", 1),
            (f"ZADD {MOVING_TAG}zset {length} new:{number} {length} also:{number}", 2),
            (f"ZREMRANGEBYRANK {MOVING_TAG}zset 0 0", 1),
            (f"RPUSH {MOVING_TAG}list {TEXT}", length),
            (f"APPEND {MOVING_TAG}string {TEXT}", length * len(TEXT)),
            (f"XADD {MOVING_TAG}stream 2-{number} field {TEXT}", f"2-{number}"),
        ]
        for name in self.random.choices(self.names, k=BATCH - len(batch)):
            self.counts[name] += 1
            batch.append((f"INCR {name}", self.counts[name]))
        return batch

    def write(self) -> None:
        batch, start = self.next_batch(), time.monotonic()
        while batch:
            replies = self.owner.pipeline([line for line, _ in batch])
            redirected = []
            for (line, expected), reply in zip(batch, replies, strict=True):
                if isinstance(reply, Refusal) and reply.text.startswith("MOVED"):
                    self.owner = self.target
                    redirected.append((line, expected))
                elif reply != expected:
                    raise MeasureError(f"{line} was answered {reply}, and not {expected}")
            batch = redirected
            if time.monotonic() - start > PATIENCE_SECONDS:
                raise MeasureError("no node serves the slots")
        middle = time.monotonic()
        self.target.call(f"INCR {STAYING_KEY}")
        self.waits += [middle - start, time.monotonic() - middle]

    def write_until(self, is_done: Callable[[], bool], rate: int) -> None:
        start = due = next_poll = time.monotonic()
        while True:
            self.write()
            now = time.monotonic()
            if now >= next_poll:
                if is_done():
                    return
                # The poll may be the request that meets a stall.
                self.waits.append(time.monotonic() - now)
                next_poll = now + POLL_SECONDS
            if now - start > PATIENCE_SECONDS:
                raise MeasureError("the migration did not end")
            due += BATCH / rate
            time.sleep(max(0, due - time.monotonic()))

    def verify(self) -> None:
        length = self.elements + self.batches
        expected: dict[str, object] = {f"GET {it}": str(self.counts[it]) for it in self.names}
        expected |= {f"{read} {MOVING_TAG}{kind}": length for kind, read in LENGTHS.items()}
        expected[f"STRLEN {MOVING_TAG}string"] = length * len(TEXT)
        for (line, wanted), found in zip(expected.items(), self.target.call_all(expected)):
            if found != wanted:
                raise MeasureError(f"on the target, {line} gives {found}, and not {wanted}")


@dataclass(frozen=True)
class Result:
    seconds: float
    writes: int
    worst_ms_before: float
    p99_ms: float
    worst_ms: float

    def cells(self) -> list[str]:
        waits = (f"{ms:.1f}" for ms in (self.p99_ms, self.worst_ms, self.worst_ms_before))
        return [f"{self.seconds:.1f}", f"{self.writes / self.seconds:,.0f}", *waits]


def measure(name: str, command: list[str], verb: str, options: argparse.Namespace) -> Result:
    with ExitStack() as stack:
        nodes = cluster(stack, name, command)
        source, target = (stack.enter_context(Connection(node.port)) for node in nodes[:2])
        names = moving_names(options.keys)
        source.call_all(f"SET {it} 0" for it in names)
        source.call_all(large_values(options.elements))
        writer = Writer(source, target, names, options.elements)

        lead_in_ends = time.monotonic() + 1
        writer.write_until(lambda: time.monotonic() > lead_in_ends, options.rate)
        before, writer.waits, batches_before = writer.waits, [], writer.batches

        start, slots = time.monotonic(), "{} {}".format(*SLOT_RANGES[0])
        if verb == "MIGRATION":
            target.call(f"CLUSTER MIGRATION IMPORT {slots}")
        else:
            source.call(
                f"CLUSTER MIGRATESLOTS SLOTSRANGE {slots} NODE {target.call('CLUSTER MYID')}"
            )
        writer.write_until(
            lambda: writer.owner is target and "keys=" not in source.call("INFO keyspace"),
            options.rate,
        )
        seconds, waits = time.monotonic() - start, sorted(writer.waits)
        writer.verify()
        writes, p99 = (writer.batches - batches_before) * BATCH, waits[len(waits) * 99 // 100]
        return Result(seconds, writes, max(before) * 1000, p99 * 1000, waits[-1] * 1000)


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    add = parser.add_argument
    add(
        "--only",
        metavar="NAME",
        help="measure only servers whose name starts with this, and just print",
    )
    add("--shards", type=int, default=2, help="of each minium")
    add("--keys", type=int, default=1_000_000)
    add("--elements", type=int, default=1_000_000, help="of each large value")
    add("--rate", type=int, default=50_000, help="writes a second")
    add("--max-wait", type=float, default=50, metavar="MS", help="minium's limit")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    minium = [str(binaries_of(options) / "minium"), "--shards", str(options.shards)]
    cases = [("minium", minium, verb) for verb in ("MIGRATION", "MIGRATESLOTS")]
    for name, program in (find_peers(options.peer) if options.peer else {}).items():
        cases.append((name, [str(program)], "MIGRATESLOTS" if "Valkey" in name else "MIGRATION"))
    # A collection would be taken for a wait.
    gc.disable()
    rows, worst_ms = [], 0.0
    for name, command, verb in cases:
        if (label := f"{name}, {verb}").startswith(options.only or ""):
            result = measure(name, command, verb, options)
            rows.append([label, *result.cells()])
            if command is minium:
                worst_ms = max(worst_ms, result.worst_ms)
    figures = table(["", "Time, s", "Writes/s", "p99, ms", "Worst, ms", "Worst before, ms"], rows)
    print(figures, file=sys.stderr)
    if not options.only:
        method = prose(
            f"5,461 slots move between two of three primaries, with {options.shards} shards to each "
            f"minium. They hold {options.keys:,} counters, and a hash, a set, a sorted set, a list, a "
            f"stream and a string of {options.elements:,} elements each. One client writes to them "
            f"all, in pipelines of {BATCH} and at up to {options.rate:,} writes a second, and to a key "
            "of the target's own. A wait is that for a whole pipeline, MOVED included. The time ends "
            "when the source has no keys left. Every reply is checked, and then every key. The last "
            "column is from the second before the move."
        )
        rewrite(DOCUMENT, "slot-migration", ["### Slot migration", method, figures])
    if worst_ms > options.max_wait:
        raise MeasureError(f"a request waited {worst_ms:.1f} ms")


if __name__ == "__main__":
    run(main)
