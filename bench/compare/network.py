"""Private networks to measure on, and the processes that run in them."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

TIMEOUT_S = 120
SUBNETS = ["192.0.2", "198.51.100"]  # one for each veth pair
# The bucket holds one 64 KiB offloaded packet with its headers, and little more.
BUCKET = "burst 72k latency 10ms"


class Failure(Exception):
    """A step failed, for a reason that fits one line."""


class Namespace(NamedTuple):
    holder: int  # the process that keeps it alive

    @property
    def path(self) -> str:
        return f"/proc/{self.holder}/ns/net"

    @contextmanager
    def start(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> Iterator["subprocess.Popen[str]"]:
        """Starts a command, and kills it when the block ends."""
        with subprocess.Popen(
            ["nsenter", f"--target={self.holder}", "--net", "--mount", *map(str, command)],
            text=True,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> str:
        """Runs a command to its end, and returns the last line that it printed."""
        name = " ".join(map(str, command))
        with self.start(command, env) as process:
            try:
                output, errors = process.communicate(timeout=TIMEOUT_S)
            except subprocess.TimeoutExpired:
                raise Failure(f"{name}: no result after {TIMEOUT_S} s") from None
        if process.returncode:
            raise Failure(f"{name}: status {process.returncode}: {' '.join((errors or output).split())[-300:]}")
        return output.strip().rpartition("\n")[2]


class Link(NamedTuple):
    address: str  # the server's
    device: str  # the same name on both sides


class Network(NamedTuple):
    name: str
    server: Namespace
    client: Namespace
    links: Sequence[Link]

    @property
    def address(self) -> str:
        """Where a program with one connection finds the server."""
        return self.links[0].address


@contextmanager
def namespace() -> Iterator[Namespace]:
    """A nameless namespace with only loopback. It ends with this process, however that ends."""
    # UCX looks for devices in /sys, so the namespace has its own view of that.
    script = "mount -t sysfs sysfs /sys && ip link set lo up && echo up && exec cat"
    with subprocess.Popen(
        ["unshare", "--net", "--mount", "sh", "-c", script],
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as holder:
        answer = holder.stdout.readline().strip() if holder.stdout else ""
        if answer != "up":
            raise Failure(f"cannot make a network namespace, which needs root and iproute2: {answer}")
        yield Namespace(holder.pid)


@contextmanager
def loopback() -> Iterator[Network]:
    with namespace() as both:
        yield Network("loopback", both, both, [Link("127.0.0.1", "lo")])


def join(server: Namespace, client: Namespace, index: int, mbits: int | None = None) -> Link:
    """Adds a veth pair, limited to `mbits` Mbit/s in each direction."""
    device, subnet = f"veth{index}", SUBNETS[index]
    server.run(f"ip link add {device} type veth peer name {device} netns {client.holder}".split())
    for side, host in (server, 1), (client, 2):
        side.run(f"ip address add {subnet}.{host}/24 dev {device}".split())
        side.run(f"ip link set {device} mtu 1500 up".split())
        if mbits:
            side.run(f"tc qdisc add dev {device} root tbf rate {mbits}mbit {BUCKET}".split())
    return Link(f"{subnet}.1", device)


@contextmanager
def veth() -> Iterator[Network]:
    with namespace() as server, namespace() as client:
        yield Network("veth, MTU 1500", server, client, [join(server, client, 0)])


@contextmanager
def limited(mbits: Sequence[int]) -> Iterator[Network]:
    """Two namespaces with a veth pair for each of the rates, in Mbit/s."""
    with namespace() as server, namespace() as client:
        yield Network("limited veth", server, client, [join(server, client, i, rate) for i, rate in enumerate(mbits)])
