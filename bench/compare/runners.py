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


class Row(NamedTuple):
    test: str
    size: int
    window: int
    iters: int       # for the peers; about a quarter of a second
    fast_iters: int  # for the bare socket and ringbench
    ucx_test: str    # the nearest in ucx_perftest
    target: float    # ringfab's lead over the best peer, spinning on loopback

    @property
    def name(self) -> str:
        return f"{self.test} {self.size}"

    @property
    def key(self) -> str:
        return "p50_us" if self.test.endswith("-lat") else "msgs_per_s"


class Bench(NamedTuple):
    network: Network
    ringbench_path: Path
    peers: Path

    def measure(self, who: str, row: Row, wait: str) -> Result | None:
        """Returns None where a program has no such test."""
        if who == RINGFAB:
            # Naming the engine forbids the fallback, so the label below hides nothing.
            result = self.ringbench([row.test, "--size", row.size, "--iters", row.fast_iters, "--window", row.window,
                                     "--level", "local", "--wait", wait, "--engine", "io_uring"])
            return {**result, "engine": RINGFAB}
        if who == BARE and row.test == "read-lat":
            return None
        if who == UCX and row.ucx_test == "ucp_get" and wait == "sleep":
            return None  # ucx_perftest does not finish this one
        figures = self.ucx(row, wait) if who == UCX else self.baseline(who, row, wait)
        if row.key == "p50_us":
            figures["round_trip"] = "half" if row.test == "send-lat" else "whole"
        else:
            figures["bytes_per_s"] = figures["msgs_per_s"] * row.size
        return {"format": 1, **figures, "test": row.test, "size": row.size, "engine": who,
                "wait": wait, "window": row.window, "conns": 1}

    def ringbench(self, arguments: Sequence[object]) -> Result:
        network = self.network
        client = [self.ringbench_path, "run", *arguments, "--cpus", "0,1", "--json"]
        if network.server == network.client:
            return dict(json.loads(network.client.run(client)))
        with network.server.start([self.ringbench_path, "serve", "--listen", network.address, "--cpu", 0]) as server:
            said = ""
            for said in server.stderr or ():
                if said.startswith("listening on"):
                    return dict(json.loads(network.client.run([*client, network.address])))
            raise Failure(f"ringbench serve did not start: {said.strip()}")

    def baseline(self, who: str, row: Row, wait: str) -> Result:
        env = {"PEER_ADDRESS": self.network.address, "PEER_SERVER_NETNS": self.network.server.path}
        program, test, iters = "ofi_peer", row.test, row.iters
        if who == BARE:
            program, test, iters = "tcp_floor", "send-lat" if row.key == "p50_us" else "send-bw", row.fast_iters
        elif who == NEW_LIBFABRIC:
            env["LD_LIBRARY_PATH"] = str(self.peers / "env/lib")
        command = [self.peers / "compare" / program, wait, test, row.size, iters, row.window]
        return dict(json.loads(self.network.client.run(command, env)))

    def ucx(self, row: Row, wait: str) -> Result:
        network, tool = self.network, self.peers / "env/bin/ucx_perftest"
        # Larger segments than UCX's 8 KiB default, as its users set for bulk transfers.
        env = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": network.device,
               "UCX_TCP_TX_SEG_SIZE": "256K", "UCX_TCP_RX_SEG_SIZE": "256K"}
        with network.server.start([tool, "-c", 0, "-p", UCX_PORT], env) as server:
            deadline = time.monotonic() + 10
            while not network.server.run(["ss", "-Hltn", f"sport = {UCX_PORT}"]):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise Failure("the ucx_perftest server did not start")
                time.sleep(0.02)
            fields = network.client.run(
                [tool, network.address, "-p", UCX_PORT, "-c", 1, "-f", "-v", "-t", row.ucx_test, "-s", row.size, "-n", row.iters,
                 "-w", row.iters // 10, "-O", row.window, "-E", "sleep" if wait == "sleep" else "poll"], env).split(",")
        return {row.key: float(fields[1] if row.key == "p50_us" else fields[-1])}
