"""Private networks to measure on, and the processes that run in them."""
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

TIMEOUT_S = 120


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
        with subprocess.Popen(["nsenter", f"--target={self.holder}", "--net", "--mount", *map(str, command)], text=True,
                              env={**os.environ, **(env or {})}, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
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


class Network(NamedTuple):
    name: str
    server: Namespace
    client: Namespace
    address: str  # the server's
    device: str   # the same name on both sides


@contextmanager
def namespace() -> Iterator[Namespace]:
    """A nameless namespace with only loopback. It ends with this process, however that ends."""
    # UCX looks for devices in /sys, so the namespace has its own view of that.
    script = "mount -t sysfs sysfs /sys && ip link set lo up && echo up && exec cat"
    with subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", script], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as holder:
        answer = holder.stdout.readline().strip() if holder.stdout else ""
        if answer != "up":
            raise Failure(f"cannot make a network namespace, which needs root and iproute2: {answer}")
        yield Namespace(holder.pid)


@contextmanager
def loopback() -> Iterator[Network]:
    with namespace() as both:
        yield Network("loopback", both, both, "127.0.0.1", "lo")


@contextmanager
def veth() -> Iterator[Network]:
    with namespace() as server, namespace() as client:
        server.run(f"ip link add veth0 type veth peer name veth0 netns {client.holder}".split())
        for side, address in (server, "192.0.2.1"), (client, "192.0.2.2"):
            side.run(f"ip address add {address}/24 dev veth0".split())
            side.run("ip link set veth0 mtu 1500 up".split())
        yield Network("veth, MTU 1500", server, client, "192.0.2.1", "veth0")
