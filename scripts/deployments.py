"""Servers that take more than flags to start: with a certificate, or as a cluster."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack

from connection import ask
from lab import Server, output_of, reserved_port, running, wait_until

SLOT_RANGES = [(0, 5460), (5461, 10922), (10923, 16383)]


def with_tls(stack: ExitStack, name: str, command: list[str]) -> tuple[Server, int]:
    """A server with a self-signed certificate, and its port for TLS."""
    directory = stack.enter_context(tempfile.TemporaryDirectory())
    key, certificate = f"{directory}/key.pem", f"{directory}/certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=bench"
    output_of([*request.split(), "-keyout", key, "-out", certificate])
    port = stack.enter_context(reserved_port())
    flags = ["--tls-key-file", key, "--tls-cert-file", certificate, "--tls-auth-clients", "no"]
    return stack.enter_context(running(name, [*command, *flags, "--tls-port", str(port)])), port


def cluster(stack: ExitStack, name: str, command: list[str]) -> list[Server]:
    """A primary for each of SLOT_RANGES."""
    nodes: list[Server] = []
    for epoch, (first, last) in enumerate(SLOT_RANGES, 1):
        bus = stack.enter_context(reserved_port())
        flags = ["--cluster-enabled", "yes", "--cluster-port", str(bus)]
        flags += ["--cluster-allow-replica-migration", "no"]
        node = stack.enter_context(running(name, command + flags))
        ask(node.port, f"CLUSTER ADDSLOTSRANGE {first} {last}")
        ask(node.port, f"CLUSTER SET-CONFIG-EPOCH {epoch}")
        for other in nodes:
            ask(other.port, f"CLUSTER MEET 127.0.0.1 {node.port} {bus}")
        nodes.append(node)
    wait_until(
        lambda: all("state:ok" in ask(it.port, "CLUSTER INFO") for it in nodes),
        "the cluster has formed",
    )
    return nodes
