"""What is compared, and the floors: the leads that no change may lose.

Each floor lies below its figure in docs/performance.md by about the machine's noise.
"""

from typing import NamedTuple

from runners import Beside, Row

KIB, MIB = 1 << 10, 1 << 20

ROWS = [
    Row("send-lat", 64, 1, 20_000, 20_000, "tag_lat", 0.75),
    Row("read-lat", 4 * KIB, 1, 15_000, 15_000, "ucp_get", 0.75),
    Row("send-bw", 64, 128, 50_000, 6_000_000, "tag_bw", 25),
    Row("send-bw", 4 * KIB, 128, 40_000, 300_000, "tag_bw", 4.5),
    Row("write-bw", 4 * KIB, 128, 40_000, 300_000, "ucp_put_bw", 4.5),
    Row("read-bw", 4 * KIB, 128, 40_000, 300_000, "ucp_get", 4.5),
    Row("send-bw", 64 * KIB, 64, 15_000, 20_000, "tag_bw", 1.1),
    Row("write-bw", MIB, 16, 1_500, 1_500, "ucp_put_bw", 0.85),
    Row("read-bw", MIB, 16, 1_500, 1_500, "ucp_get", 0.85),
]

P99_FLOOR = 0.65
# Over veth one floor serves every row.
VETH_FLOOR = 0.7
MAX_IDLE_BYTES = 4 * KIB
# Pools grow as a run starts: up to two allocations for each message that a backlog holds.
MAX_ALLOCS_PER_OP = 0.05


class BesideRow(NamedTuple):
    name: str
    mbits: int | None  # the limit of a veth pair; None for loopback


BESIDE_WORK = Beside(64, MIB, 1.0)
BESIDE_ROWS = [BesideRow("beside, loopback", None), BesideRow("beside, 1 Gbit/s", 1000)]
# Each figure's label, its key, and ringfab's lead over the better libfabric.
BESIDE_FLOORS = [("p50", "p50_us", 8.0), ("p99", "p99_us", 5.0), ("bulk", "beside_bytes_per_s", 0.75)]


class RailsRow(NamedTuple):
    name: str
    mbits: list[int]  # the limit of each veth pair, fastest first
    floor: float | None  # the gain over ringfab without rails on the first pair


RAILS_WORK = Row("write-bw", MIB, 16, 50, 128, "ucp_put_bw", None)
RAILS_ROWS = [
    RailsRow("rails, 1 Gbit/s", [1000], None),
    RailsRow("rails, 1 + 1 Gbit/s", [1000, 1000], 1.8),
    RailsRow("rails, 1 + 0.1 Gbit/s", [1000, 100], 0.98),  # no slower, but for the noise
]


class Ratio(NamedTuple):
    """ringbench against itself: how many times better `subject` is than `reference`."""

    name: str
    key: str
    common: str
    subject: str
    reference: str
    floor: float | None


def is_cost(key: str) -> bool:
    """Whether less is better."""
    return key.endswith(("_us", "_s_per_gb"))


RATIOS = [
    Ratio("rpc, 1 goroutine, to net", "p50_us", "rpc --window 1", "", "--engine net", 1.8),
    Ratio("rpc, 16 goroutines, to net", "msgs_per_s", "rpc --window 16", "", "--engine net", 1.3),
    Ratio("rpc, 256 goroutines, to net", "msgs_per_s", "rpc --window 256", "", "--engine net", 0.75),
    Ratio("rpc, 1 goroutine, sleeping, to net", "p50_us", "rpc --window 1", "--wait sleep", "--engine net", 0.65),
    Ratio("rpc, 16 goroutines, sleeping, to net", "msgs_per_s", "rpc --window 16", "--wait sleep", "--engine net", 1),
    Ratio("call, 1 caller, to net", "msgs_per_s", "call --window 1", "", "--engine net", 1.7),
    Ratio("call, 16 callers, to net", "msgs_per_s", "call --window 16", "", "--engine net", 1.25),
    Ratio("call, 256 callers, to net", "msgs_per_s", "call --window 256", "", "--engine net", 0.7),
    Ratio("64 B ping-pong, to net", "p50_us", "send-lat", "", "--engine net", None),
    Ratio("64 B sends, to net", "msgs_per_s", "send-bw --size 64", "", "--engine net", None),
    Ratio("4 KiB sends, to net", "msgs_per_s", "send-bw --size 4k", "", "--engine net", None),
    Ratio("1 MiB writes, to net", "msgs_per_s", "write-bw --size 1M", "", "--engine net", None),
    Ratio("TLS, 1 MiB writes, to net with TLS", "msgs_per_s", "write-bw --size 1M --tls", "", "--engine net", 0.95),
    Ratio("TLS to plain, 64 B sends", "msgs_per_s", "send-bw --size 64", "--tls", "", 0.6),
    Ratio("TLS to plain, 64 B ping-pong", "p50_us", "send-lat", "--tls", "", 0.7),
    Ratio("delivered to local, 4 KiB", "msgs_per_s", "send-bw --size 4k", "--level delivered", "", 0.5),
    Ratio("tagged to plain, 64 B", "msgs_per_s", "--size 64", "tag-bw", "send-bw", 0.7),
    Ratio("tagged to plain, 4 KiB", "msgs_per_s", "--size 4k", "tag-bw", "send-bw", 0.8),
    Ratio("connectionless to plain, 64 B", "msgs_per_s", "send-bw --size 64", "--endpoint rdm", "", 0.8),
    Ratio("connectionless to plain, 4 KiB", "msgs_per_s", "send-bw --size 4k", "--endpoint rdm", "", 0.8),
    Ratio("beside 10,000 idle to alone", "p50_us", "send-lat", "--idle 10000", "", 1 / 1.1),
    Ratio(
        "10,000 busy to 1,000 busy, 64 B", "msgs_per_s", "send-bw --size 64 --window 8 --duration 2s", "--conns 10000", "--conns 1000", 0.5
    ),
]

# These rows get --file. The reference FIO is the subject's reads without a network.
FIO = "fio"
FILE_BYTES = 1024 * MIB
# A server that spins takes a whole CPU, whatever its work costs.
CACHED_READS = "read-bw --size 1M --wait sleep"
DIRECT_READS = "read-bw --size 4k --window 64 --direct"
DURABLE_WRITES = "write-bw --size 4k --level durable"
FILE_RATIOS = [
    Ratio("cached file, 1 MiB reads, to sendfile", "msgs_per_s", CACHED_READS, "", "--engine net", 0.7),
    Ratio("cached file, server CPU, to sendfile", "server_cpu_s_per_gb", CACHED_READS, "", "--engine net", 0.7),
    Ratio("direct file, 4 KiB reads, to net", "msgs_per_s", DIRECT_READS, "", "--engine net", 1.3),
    Ratio("direct file, 4 KiB reads, to local fio", "msgs_per_s", DIRECT_READS, "", FIO, None),
    Ratio("durable file, 64 writes to 1", "msgs_per_s", DURABLE_WRITES, "--window 64", "--window 1", 4),
    Ratio("durable file, 64 direct writes to 1", "msgs_per_s", f"{DURABLE_WRITES} --direct", "--window 64", "--window 1", None),
    Ratio("durable file, 64 writes, to net", "msgs_per_s", f"{DURABLE_WRITES} --window 64", "", "--engine net", None),
    Ratio("p99 beside cold file reads, to net", "p99_us", "send-lat --beside 128k --cold", "", "--engine net", 1 / 2),
    Ratio("p99 beside direct file reads, to net", "p99_us", "send-lat --beside 128k --direct", "", "--engine net", 1 / 2),
    Ratio("p99 beside file syncs, to net", "p99_us", "send-lat --beside 4k --level durable", "", "--engine net", 1 / 2),
]
