#!/usr/bin/env python3
"""Measure a 1 KB document's memory, and the cost of one of its fields beside a hash's.

The document is benches/order.json, and the hash has the same fields. Costs are measured as in
sweep.py. It fails if the document takes over 1.3 times its minified text, or if a JSON command
costs over twice the hash's.
"""

from __future__ import annotations

import argparse
import json
import os
import re
from contextlib import ExitStack

from lab import ROOT, MeasureError, binaries_of, option_parser, run, running, table
from sweep import Case, Client, Section, encode, measure, template

DOCUMENT = json.loads((ROOT / "benches" / "order.json").read_text(encoding="utf-8"))
COPIES = 100_000
MAX_MEMORY_RATIO = 1.3
MAX_COST_RATIO = 2
# From the document's start, middle and end, each with a new value.
FIELDS = {"status": '"pending"', "tracking": '"3SWXYZ0987654321"', "version": "8"}


def minified(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def used_memory(client: Client) -> int:
    return int(re.findall(rb"used_memory:(\d+)", client.call(b"INFO memory\r\n"))[0])


def bytes_for_each_key(client: Client) -> float:
    """With the key itself, and its share of the table."""
    before, text = used_memory(client), minified(DOCUMENT)
    for start in range(0, COPIES, 1000):
        numbers = range(start, start + 1000)
        client.call(encode([[b"JSON.SET", b"order:%d" % it, b"$", text] for it in numbers], {}))
    return (used_memory(client) - before) / COPIES


def costs(client: Client, value: list[bytes], requests: list[str], passes: int) -> list[float]:
    if error := client.fill(Section("order", [0], once=[value]), 0):
        raise MeasureError(error)
    options = argparse.Namespace(replies=False, passes=passes)
    cases = (Case(request, template(request), []) for request in requests)
    return [measure([client], case, options)[client.name] for case in cases]


def main() -> None:
    parser = option_parser(__doc__, has_peers=False)
    parser.add_argument("--passes", type=int, default=100, help="turns that each request gets")
    options = parser.parse_args()
    minium = binaries_of(options) / "minium"
    # As in sweep.py, so that the server finds every connection's requests waiting.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

    of_json = [f"JSON.GET {{k}} $.{name}" for name in FIELDS]
    of_json += [f"JSON.SET {{k}} $.{name} '{value}'" for name, value in FIELDS.items()]
    of_hash = [f"HGET {{k}} {name}" for name in FIELDS]
    of_hash += [f"HSET {{k}} {name} {value}" for name, value in FIELDS.items()]
    fields = [it for name, value in DOCUMENT.items() for it in (name.encode(), minified(value))]
    with ExitStack() as stack:
        server = stack.enter_context(running("minium", [str(minium), "--shards", "1"]))
        client, text = Client(server, stack), minified(DOCUMENT)
        memory = bytes_for_each_key(client)
        json_costs = costs(client, [b"JSON.SET", b"{k}", b"$", text], of_json, options.passes)
        hash_costs = costs(client, [b"HSET", b"{k}", *fields], of_hash, options.passes)

    print(f"{len(text):,} bytes of text take {memory:,.0f}: {memory / len(text):.2f} times\n")
    rows = list(zip(of_json, json_costs, hash_costs, strict=True))
    cells = ([it, f"{own:.0f}", f"{other:.0f}", f"{own / other:.2f}"] for it, own, other in rows)
    print(table(["CPU ns per request", "JSON", "Hash", "JSON / hash"], cells))
    is_dear = any(own > MAX_COST_RATIO * other for _, own, other in rows)
    if is_dear or memory > MAX_MEMORY_RATIO * len(text):
        raise MeasureError("a ratio is above its limit")


if __name__ == "__main__":
    run(main)
