"""Throughput on many cores, worked out from what can be counted on few.

A request costs a core what it costs when all the shards' threads share one processor, plus the
cache lines that it then takes from other cores. Two things are done one at a time, however many
cores there are: drawing a ticket, and a section, for the groups that it holds.
"""

from __future__ import annotations

from dataclasses import dataclass

# Writes to lines that another core has written or will write, from crates/mesh and src/batch.
# A batch: the ticket counter, its stamp, its count of absent stops, and its lock, twice.
WRITES_PER_BATCH = 5
# A part: its queue's slot, tail and head; the callers' bits, twice; the wake state, twice; the
# batch's lock and its reference count, twice each; the part's lock, twice; the absent count.
WRITES_PER_PART = 14
# A group that a section holds: its lock, twice; the list of reserved groups; its owner's wake state.
WRITES_PER_RESERVATION = 4
# A request that runs on another core: its bytes, its words, its operation and its reply.
LINES_PER_REMOTE_REQUEST = 3


@dataclass(frozen=True)
class Counts:
    """Per request, with every one of `cores` active."""

    cores: int
    cpu_ns: float
    batches: float
    remote_parts: float
    sections: float
    reserved_groups: float
    reserved_ns: float

    def shared_writes(self) -> float:
        return (
            WRITES_PER_BATCH * self.batches
            + WRITES_PER_PART * self.remote_parts
            + WRITES_PER_RESERVATION * self.reserved_groups
            + LINES_PER_REMOTE_REQUEST * (1 - 1 / self.cores)
        )

    def core_ns(self, line_ns: float) -> float:
        return self.cpu_ns + line_ns * self.shared_writes()

    def limits(self, line_ns: float) -> dict[str, float]:
        """The requests a second that each resource allows."""
        # Every group of a section waits while the others are handed over, and then given back.
        groups = self.reserved_groups / self.sections if self.sections else 0
        handover_ns = self.reserved_groups * groups * WRITES_PER_RESERVATION * line_ns
        busy_ns = {
            "cores": self.core_ns(line_ns) / self.cores,
            # Each part's core reads the counter too.
            "tickets": (self.batches + self.remote_parts / self.cores) * line_ns,
            "sections": (self.reserved_ns + handover_ns) / self.cores,
        }
        return {name: 1e9 / nanos for name, nanos in busy_ns.items() if nanos}

    def throughput(self, line_ns: float) -> tuple[float, str]:
        """Requests a second, and what limits them."""
        return min((rate, name) for name, rate in self.limits(line_ns).items())
