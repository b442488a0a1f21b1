"""One measurement by each of the compared programs, in the keys of ringbench's results."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from network import Failure, Network

Result = dict[str, Any]

OLD_LIBFABRIC, NEW_LIBFABRIC, UCX = "libfabric 1.17", "libfabric 2.6", "UCX 1.22"
BARE, RINGFAB = "bare socket", "ringfab"
UCX_PORT = 13337
# The other programs' results lack these, so a plot would put them in every label.
OURS_ALONE = {"server_engine", "client_host", "server_host", "client_address", "server_address"}


class Row(NamedTuple):
    test: str
    size: int
    window: int
    iters: int  # for the peers; about a quarter of a second
    fast_iters: int  # for the bare socket and ringbench
    ucx_test: str  # the nearest in ucx_perftest
    floor: float | None  # ringfab's lead over the best peer, spinning on loopback

    @property
    def name(self) -> str:
        return f"{self.test} {self.size}"

    @property
    def key(self) -> str:
        return "p50_us" if self.test.endswith("-lat") else "msgs_per_s"


class Beside(NamedTuple):
    """A ping-pong of messages beside a stream of writes."""

    size: int
    bulk_size: int
    seconds: float


class Bench(NamedTuple):
    network: Network
    ringbench_path: Path
    peers: Path

    def measure(self, who: str, row: Row, wait: str) -> Result | None:
        """Returns None where a program has no such test."""
        if who == RINGFAB:
            return self.ringfab_row(row, wait)
        if who == BARE and row.test == "read-lat":
            return None
        if who == UCX and row.ucx_test == "ucp_get" and wait == "sleep":
            return None  # ucx_perftest does not finish this one
        figures = self.ucx(row, wait) if who == UCX else self.baseline(who, row, wait)
        if row.key == "p50_us":
            figures["round_trip"] = "half" if row.test == "send-lat" else "whole"
        else:
            figures["bytes_per_s"] = figures["msgs_per_s"] * row.size
        return {"format": 1, **figures, "test": row.test, "size": row.size, "engine": who, "wait": wait, "window": row.window, "conns": 1}

    def measure_beside(self, who: str, work: Beside) -> Result:
        """`who` is ringfab or a libfabric: ucx_perftest runs one test at a time."""
        if who == RINGFAB:
            return self.ringfab(["send-lat", "--size", work.size, "--beside", work.bulk_size, "--duration", work.seconds])
        figures = self.c_peer(who, "ofi_beside", [work.size, work.bulk_size, work.seconds])
        return {
            "format": 1,
            **figures,
            "test": "send-lat",
            "size": work.size,
            "beside": work.bulk_size,
            "round_trip": "half",
            "engine": who,
            "wait": "spin",
            "window": 1,
            "conns": 1,
        }

    def measure_striped(self, row: Row) -> Result:
        """ringfab with a rail on each link."""
        return self.ringfab_row(row, "spin", "--rails", ",".join(link.address for link in self.network.links))

    def ringfab_row(self, row: Row, wait: str, *flags: str) -> Result:
        return self.ringfab(
            [row.test, "--size", row.size, "--iters", row.fast_iters, "--window", row.window, "--level", "local", "--wait", wait, *flags]
        )

    def ringfab(self, arguments: Sequence[object]) -> Result:
        # Naming the engine forbids the fallback, so the label hides nothing.
        result = self.ringbench([*arguments, "--engine", "io_uring"])
        return {**{key: value for key, value in result.items() if key not in OURS_ALONE}, "engine": RINGFAB}

    def ringbench(self, arguments: Sequence[object], file: Path | None = None) -> Result:
        network = self.network
        with_file = ["--file", str(file)] if file else []
        client = [self.ringbench_path, "run", *arguments, "--cpus", "0,1", "--json"]
        if network.server == network.client:
            return dict(json.loads(network.client.run([*client, *with_file])))
        if file:
            client.append("--server-file")
        # Rails reach the server on every link, and the namespace has no other.
        with network.server.start([self.ringbench_path, "serve", "--listen", "0.0.0.0", "--cpu", 0, *with_file]) as server:
            said = ""
            for said in server.stderr or ():
                if said.startswith("listening on"):
                    return dict(json.loads(network.client.run([*client, network.address])))
            raise Failure(f"ringbench serve did not start: {said.strip()}")

    def baseline(self, who: str, row: Row, wait: str) -> Result:
        program, test, iters = "ofi_peer", row.test, row.iters
        if who == BARE:
            program, test, iters = "tcp_floor", "send-lat" if row.key == "p50_us" else "send-bw", row.fast_iters
        return self.c_peer(who, program, [wait, test, row.size, iters, row.window])

    def c_peer(self, who: str, program: str, arguments: Sequence[object]) -> Result:
        env = {"PEER_ADDRESS": self.network.address, "PEER_SERVER_NETNS": self.network.server.path}
        if who == NEW_LIBFABRIC:
            env["LD_LIBRARY_PATH"] = str(self.peers / "env/lib")
        return dict(json.loads(self.network.client.run([self.peers / "compare" / program, *arguments], env)))

    def ucx(self, row: Row, wait: str) -> Result:
        network, tool = self.network, self.peers / "env/bin/ucx_perftest"
        # Larger segments than UCX's 8 KiB default, as its users set for bulk transfers.
        env = {
            "UCX_TLS": "tcp",
            "UCX_TCP_TX_SEG_SIZE": "256K",
            "UCX_TCP_RX_SEG_SIZE": "256K",
            "UCX_NET_DEVICES": ",".join(link.device for link in network.links),
            "UCX_MAX_RMA_RAILS": str(len(network.links)),
        }
        with network.server.start([tool, "-c", 0, "-p", UCX_PORT], env) as server:
            deadline = time.monotonic() + 10
            while not network.server.run(["ss", "-Hltn", f"sport = {UCX_PORT}"]):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise Failure("the ucx_perftest server did not start")
                time.sleep(0.02)
            fields = network.client.run(
                [
                    tool,
                    network.address,
                    "-p",
                    UCX_PORT,
                    "-c",
                    1,
                    "-f",
                    "-v",
                    "-t",
                    row.ucx_test,
                    "-s",
                    row.size,
                    "-n",
                    row.iters,
                    "-w",
                    row.iters // 10,
                    "-O",
                    row.window,
                    "-E",
                    "sleep" if wait == "sleep" else "poll",
                ],
                env,
            ).split(",")
        # The tool rounds its own rate to whole operations, too coarse for a slow link.
        median_us, overall_us = float(fields[1]), float(fields[3])
        return {row.key: median_us if row.key == "p50_us" else 1e6 / overall_us}
