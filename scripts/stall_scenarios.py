"""What the stall benchmark has a server do, in commands that every peer has."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from connection import Connection
from lab import MeasureError, wait_until

KEYS = 2_000_000
ELEMENTS = 10_000_000
PROBE_KEY = "probe"
# Redis's table doubles at 2^21 keys.
KEYS_BEFORE_GROWTH, KEYS_ADDED = 1_900_000, 700_000


class Link(Connection):
    """For long pipelines and long replies, which it does not parse."""

    def repeat(self, commands: Iterable[str], numbers: Iterable[int]) -> None:
        """Sends the commands as one pipeline for each number, which takes the place of `#`."""
        template = "".join(f"{command}\r\n" for command in [*commands, "ECHO end"]).encode()
        for number in numbers:
            self.socket.sendall(template.replace(b"#", b"%d" % number))
            replies = b"\n" + self.read_until(b"\r\nend\r\n")
            if b"\n-" in replies:
                raise MeasureError(replies[replies.index(b"\n-") :].split(b"\r")[0][1:].decode())

    def read_until(self, ending: bytes, keep: bool = True) -> bytes:
        """Without `keep`, only the last of what was read is returned."""
        received = b""
        while not received.endswith(ending):
            more = self.socket.recv(1 << 16)
            if not more:
                raise MeasureError("the connection was closed")
            received = (received if keep else received[-len(ending) :]) + more
        return received


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    prepare: Callable[[Link], object]
    # Returns when the server has finished.
    act: Callable[[Link], object]
    # It leaves the server fit to do the same again.
    is_repeatable: bool = False


def wait_for_zero(link: Link, section: str, field: str) -> None:
    wait_until(lambda: link.info(section)[field] == "0", f"{field} is 0")


def populate(link: Link, keys: int = KEYS) -> None:
    link.call(f"DEBUG POPULATE {keys} key 32")


def free_by(command: str, link: Link) -> None:
    link.call(command)
    link.call(f"SET {PROBE_KEY} value")
    wait_for_zero(link, "memory", "lazyfree_pending_objects")


def prepare_expiry(link: Link) -> None:
    link.call("DEBUG SET-ACTIVE-EXPIRE 0")
    link.repeat((f"SET key:#{n:03} value PX 1" for n in range(1000)), range(KEYS // 1000))
    time.sleep(0.1)


def expire(link: Link) -> None:
    link.call("DEBUG SET-ACTIVE-EXPIRE 1")
    wait_until(lambda: link.call("DBSIZE") < KEYS // 10, "the keys have expired")


def evict(link: Link) -> None:
    limit = int(link.info("memory")["used_memory"]) // 2
    link.call(f"CONFIG SET maxmemory-policy allkeys-lru maxmemory {limit}")
    wait_until(lambda: int(link.info("memory")["used_memory"]) < limit * 1.02, "half is evicted")


def grow(link: Link) -> None:
    link.repeat((f"SET new:#{n:02} {'v' * 32}" for n in range(100)), range(KEYS_ADDED // 100))


def delete_keys(link: Link, per_hundred: int, hundreds: int = KEYS // 100) -> None:
    link.repeat(["DEL " + " ".join(f"key:#{n:02}" for n in range(per_hundred))], range(hundreds))


def prepare_defragmentation(link: Link) -> None:
    populate(link)
    delete_keys(link, 60)
    link.call("CONFIG SET active-defrag-ignore-bytes 1mb active-defrag-threshold-lower 5")
    link.call("CONFIG SET active-defrag-cycle-min 25")


def defragment(link: Link) -> None:
    link.call("CONFIG SET activedefrag yes")
    wait_until(lambda: link.info("stats")["active_defrag_hits"] != "0", "defragmentation starts")
    wait_for_zero(link, "memory", "active_defrag_running")


def persist(command: str, writes: list[str], link: Link) -> None:
    """Runs a background save or rewrite, with a pipeline of `writes` every millisecond."""

    def write() -> None:
        for number in random.choices(range(1, 10_000), k=20):
            link.repeat(writes, [number])
            time.sleep(0.001)

    def is_over() -> bool:
        info = link.info("persistence")
        if "err" in (info["rdb_last_bgsave_status"], info["aof_last_bgrewrite_status"]):
            raise MeasureError(f"{command} failed")
        return info["rdb_bgsave_in_progress"] == info["aof_rewrite_in_progress"] == "0"

    link.call(command)
    wait_until(is_over, f"{command} ends", write)


def prepare_rewrite(link: Link) -> None:
    link.call("CONFIG SET auto-aof-rewrite-percentage 0 appendonly yes")
    wait_for_zero(link, "persistence", "aof_rewrite_scheduled")
    wait_for_zero(link, "persistence", "aof_rewrite_in_progress")
    populate(link)


def prepare_sync(link: Link) -> None:
    populate(link)
    link.call("CONFIG SET repl-diskless-sync-delay 0")


def sync(link: Link) -> None:
    """Plays a replica that throws the snapshot away."""
    with Link(link.port) as replica:
        replica.call("REPLCONF capa eof")
        replica.socket.sendall(b"PSYNC ? -1\r\n")
        opening = b""
        while len(mark := opening.partition(b"$EOF:")[2][:40]) < 40:
            opening += replica.socket.recv(256)
        replica.read_until(mark, keep=False)


def fill(command: str, element: str, link: Link, elements: int = ELEMENTS) -> None:
    """Each `@` in `element` becomes the element's number."""
    words = " ".join(element.replace("@", f"#{n:03}") for n in range(1000))
    link.repeat([f"{command} large {words}"], range(1, 1 + elements // 1000))


def fill_stream(link: Link) -> None:
    entries = (f"XADD large #{n:03}-0 field value" for n in range(1000))
    link.repeat(entries, range(1, 1 + ELEMENTS // 1000))
    link.call("XGROUP CREATE large readers 0")
    link.repeat(["XREADGROUP GROUP readers one COUNT 1000 STREAMS large >"], range(1000))


def write_during_save(
    name: str, kind: str, prepare: Callable[[Link], object], *writes: str
) -> Scenario:
    act = partial(persist, "BGSAVE", [*writes, "EXPIRE large 100#"])
    return Scenario(name, f"Writes to {kind} during a save", prepare, act, is_repeatable=True)


def read_long(command: str, link: Link) -> None:
    link.socket.sendall(f"{command}\r\nECHO end\r\n".encode())
    link.read_until(b"\r\nend\r\n", keep=False)


OVERWRITES = [f"SET key:#{n:02} {'w' * 32}" for n in range(10)]
fill_set = partial(fill, "SADD", "member:@")
fill_smaller_set = partial(fill_set, elements=KEYS)

SCENARIOS = [
    Scenario("idle", "Nothing", lambda _: None, lambda _: None, is_repeatable=True),
    Scenario("expiry", "Mass expiry", prepare_expiry, expire),
    Scenario("eviction", "Eviction of half", populate, evict),
    Scenario("growth", "Growth", partial(populate, keys=KEYS_BEFORE_GROWTH), grow),
    Scenario("shrinking", "Shrinking", populate, partial(delete_keys, per_hundred=95)),
    Scenario("defrag", "Defragmentation", prepare_defragmentation, defragment),
    Scenario(
        "bgsave", "BGSAVE", populate, partial(persist, "BGSAVE", OVERWRITES), is_repeatable=True
    ),
    Scenario(
        "rewrite",
        "AOF rewrite",
        prepare_rewrite,
        partial(persist, "BGREWRITEAOF", OVERWRITES),
        is_repeatable=True,
    ),
    Scenario("sync", "Full sync", prepare_sync, sync, is_repeatable=True),
    Scenario("del", "DEL of a set", fill_smaller_set, partial(free_by, "DEL large")),
    Scenario("flush", "FLUSHALL ASYNC", populate, partial(free_by, "FLUSHALL ASYNC")),
    Scenario("flush-sync", "FLUSHALL SYNC", populate, partial(free_by, "FLUSHALL SYNC")),
    Scenario(
        "long-read",
        "SMEMBERS",
        fill_smaller_set,
        partial(read_long, "SMEMBERS large"),
        is_repeatable=True,
    ),
    write_during_save(
        "list",
        "a list",
        partial(fill, "RPUSH", "element:@"),
        *("LPUSH large new", "LPOP large 2", "RPOP large", "LSET large #000 new"),
    ),
    write_during_save("set", "a set", fill_set, "SADD large new:#", "SREM large member:#000"),
    write_during_save(
        "hash",
        "a hash",
        partial(fill, "HSET", "field:@ value"),
        *("HSET large field:#000 new", "HDEL large field:#001"),
    ),
    write_during_save(
        "zset",
        "a sorted set",
        partial(fill, "ZADD", "@ member:@"),
        *("ZINCRBY large 5000 member:#000", "ZREM large member:#001"),
    ),
    write_during_save(
        "stream",
        "a stream",
        fill_stream,
        *("XADD large * field value", "XDEL large #000-0", "XACK large readers #00-0"),
    ),
    write_during_save(
        "string",
        "a string",
        lambda link: link.call(f"SETRANGE large {ELEMENTS * 10} end"),
        *("SETBIT large #0000 1", "SETRANGE large #0000 new"),
    ),
]
