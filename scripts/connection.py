"""A plain RESP2 client, for setting servers up and asking how they are."""

from __future__ import annotations

import itertools
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lab import PATIENCE_SECONDS, MeasureError

Word = bytes | str | int
# A line, which the server splits into words, or the words themselves.
Request = str | Sequence[Word]


@dataclass(frozen=True)
class Refusal:
    text: str


def encoded(request: Request) -> bytes:
    if isinstance(request, str):
        return f"{request}\r\n".encode()
    words = [word if isinstance(word, bytes) else str(word).encode() for word in request]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(it), it) for it in words)


class Connection:
    def __init__(self, port: int) -> None:
        self.port = port
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.replies.close()
        self.socket.close()

    def read(self) -> Any:
        line = self.replies.readline()
        kind, rest = line[:1], line[1:-2]
        if not line:
            raise ConnectionResetError(f"the server on port {self.port} closed the connection")
        if kind == b":":
            return int(rest)
        if kind in b"$*" and rest == b"-1":
            return None
        if kind == b"$":
            return self.replies.read(int(rest) + 2)[:-2].decode()
        if kind == b"*":
            return [self.read() for _ in range(int(rest))]
        return Refusal(rest.decode()) if kind == b"-" else rest.decode()

    def pipeline(self, requests: Sequence[Request]) -> list[Any]:
        """An error reply is given as a Refusal."""
        self.socket.sendall(b"".join(map(encoded, requests)))
        return [self.read() for _ in requests]

    def call_all(self, requests: Iterable[Request], depth: int = 500) -> list[Any]:
        replies: list[Any] = []
        rest = iter(requests)
        while batch := list(itertools.islice(rest, depth)):
            for request, reply in zip(batch, self.pipeline(batch), strict=True):
                if isinstance(reply, Refusal):
                    raise MeasureError(f"{str(request)[:40]}: {reply.text}")
                replies.append(reply)
        return replies

    def call(self, request: Request) -> Any:
        return self.call_all([request])[0]

    def info(self, sections: str = "") -> dict[str, str]:
        lines = self.call(f"INFO {sections}").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)


def ask(port: int, request: Request) -> Any:
    with Connection(port) as connection:
        return connection.call(request)


def info(port: int, sections: str = "") -> dict[str, str]:
    with Connection(port) as connection:
        return connection.info(sections)
