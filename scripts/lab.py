"""What the measuring scripts share: running servers, and rewriting their parts of PERF.md."""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DOCUMENT = ROOT / "PERF.md"
# Of the servers in a plot, minium first.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]
PATIENCE_SECONDS = 300

# One entry of "results" in minium-loadgen's JSON.
Row = dict[str, Any]


class MeasureError(Exception):
    pass


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int

    def flags(self) -> list[str]:
        """Those that name it to the generator, as one of several."""
        return ["--server", f"{self.name}={self.port}", "--pid", str(self.pid)]


@dataclass(frozen=True)
class Rounds:
    count: int
    seconds: float

    def flags(self) -> list[str]:
        return ["--rounds", str(self.count), "--duration", f"{self.seconds:g}"]

    def __str__(self) -> str:
        return f"{self.count} rounds of {self.seconds:g} s"


def option_parser(description: str | None, has_peers: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--binaries",
        type=Path,
        metavar="DIR",
        help="where minium and minium-loadgen are (default: build them with cargo)",
    )
    if has_peers:
        parser.add_argument(
            "--peer",
            action="append",
            default=[],
            metavar="PROGRAM",
            help="a Redis or Valkey server; may be repeated (default: those on PATH)",
        )
    return parser


def binaries_of(options: argparse.Namespace) -> Path:
    directory: Path = options.binaries or build()
    return directory.absolute()


def wait_until(
    is_done: Callable[[], object], what: str, pause: Callable[[], object] | float = 0.02
) -> None:
    """`pause` is the seconds between two looks, or something to do between them."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise MeasureError(f"gave up waiting until {what}")
        if callable(pause):
            pause()
        else:
            time.sleep(pause)


def output_of(command: list[str], allowed: tuple[int, ...] = (0,)) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, check=False, timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise MeasureError(error) from error
    if done.returncode not in allowed:
        raise MeasureError(last_line(done.stderr) or f"{command[0]} exited with {done.returncode}")
    return done.stdout


def results_of(loadgen: list[str]) -> list[Row]:
    """Runs the generator, whose flags must include `--json -`."""
    rows: list[Row] = json.loads(output_of(loadgen))["results"]
    return rows


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def pinned(cpu: int, *command: str | Path) -> list[str]:
    return ["taskset", "-c", str(cpu), *map(str, command)]


def two_cores() -> tuple[int, int]:
    """Two of the CPUs that this process may use, which are not threads of one core."""
    cores = {
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text(): cpu
        for cpu in sorted(os.sched_getaffinity(0))
    }
    if len(cores) < 2:
        raise MeasureError("two cores are needed: one for the servers, one for the generator")
    *_, for_servers, for_generator = cores.values()
    return for_servers, for_generator


def find_peers(given: list[str]) -> dict[str, Path]:
    """The peers' programs, by name and version."""
    peers: dict[str, Path] = {}
    for program in given or filter(shutil.which, ["redis-server", "valkey-server"]):
        path = shutil.which(program)
        banner = path and re.match(r"(\w+) server v=(\S+)", output_of([path, "--version"]))
        if not path or not banner:
            raise MeasureError(f"{program} is not a Redis or Valkey server")
        peers.setdefault(" ".join(banner.groups()), Path(path).absolute())
    if not peers:
        raise MeasureError("no redis-server or valkey-server is on PATH; name one with --peer")
    return peers


def build() -> Path:
    """Builds minium and the generator, and returns their directory."""
    cargo = ["cargo", "build", "--release", "--locked", "--workspace"]
    if subprocess.run(cargo, cwd=ROOT, check=False).returncode:
        raise MeasureError("the build failed")
    metadata = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    layout = json.loads(output_of([*metadata, "--manifest-path", str(ROOT / "Cargo.toml")]))
    return Path(layout["target_directory"]) / "release"


@contextmanager
def reserved_port() -> Iterator[int]:
    # Bound and not listening, it keeps the port for a server that sets SO_REUSEADDR too.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@contextmanager
def running(name: str, command: list[str], directory: Path | None = None) -> Iterator[Server]:
    """Without a directory, the server gets an empty one."""
    with reserved_port() as port, tempfile.TemporaryDirectory() as scratch:
        command = [*command, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        log = Path(scratch, "log")
        with log.open("w") as out:
            process = subprocess.Popen(command, cwd=directory or scratch, stdout=out, stderr=out)
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None, f"{name} listens")
            if process.poll() is not None:
                raise MeasureError(f"{name} did not start: {last_line(log.read_text())}")
            yield Server(name, port, process.pid)
        finally:
            process.kill()
            process.wait()


def allow_many_files() -> int:
    """Returns how many may then be open."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def cpu_ns(pid: int) -> int:
    """From the clock that clock_getcpuclockid gives, which counts threads that have ended too."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def resident_bytes(pid: int, field: str = "VmRSS") -> int:
    value = Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2]
    if not value:
        raise MeasureError(f"process {pid} has stopped")
    return int(value.split()[0]) << 10


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    lines = [heading, ["---"] + ["---:"] * (len(heading) - 1), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def prose(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def around(document: Path, part: str) -> tuple[str, str]:
    """The text up to a part's figures, and the text after them."""
    begin, end = f"<!-- {part}:begin -->", f"<!-- {part}:end -->"
    before, _, rest = document.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise MeasureError(f"{document} needs {begin} and then {end}")
    return before + begin, end + after


def rewrite(document: Path, part: str, paragraphs: list[str]) -> None:
    before, after = around(document, part)
    document.write_text("\n\n".join([before, *paragraphs, after]), encoding="utf-8")
    print(f"Updated the part '{part}' of {document}", file=sys.stderr)


def run(main: Callable[[], None]) -> None:
    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (MeasureError, OSError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
    except KeyboardInterrupt:
        sys.exit(f"{Path(sys.argv[0]).name}: interrupted")
