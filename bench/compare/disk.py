"""The file that the file rows measure on, and local fio's rate on it."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from network import TIMEOUT_S, Failure
from runners import Result

CHUNK = 1 << 20


@contextmanager
def scratch_file(directory: Path, size: int) -> Iterator[Path]:
    """A file without holes, on a disk. It is removed when the block ends."""
    if not directory.is_dir():
        raise Failure(f"--file-dir {str(directory)!r} is not a directory")
    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", "--", directory], text=True).strip()
    if kind in ("tmpfs", "ramfs"):
        raise Failure(f"--file-dir {str(directory)!r} is on {kind}; name a directory on a disk")
    with tempfile.NamedTemporaryFile(dir=directory.resolve(), prefix="ringfab-compare-") as file:
        for _ in range(size // CHUNK):
            file.write(os.urandom(CHUNK))
        file.flush()
        os.fsync(file.fileno())
        yield Path(file.name)


def cache(path: Path) -> None:
    """Brings the whole file into the page cache."""
    with path.open("rb") as file:
        while file.read(CHUNK):
            pass


def why_no_fio() -> str | None:
    if not shutil.which("fio"):
        return "fio is not installed"
    if "io_uring" not in subprocess.check_output(["fio", "--enghelp"], text=True).split():
        return "this fio has no io_uring engine"
    return None


def fio(path: Path, like: Result) -> Result:
    """Random O_DIRECT reads with the size, window and duration of ringbench's result, on the server's CPU."""
    name = str(path).replace(":", "\\:")  # a bare colon separates files
    done = subprocess.run(
        [
            "fio",
            "--readonly",
            "--output-format=json",
            "--name=reads",
            f"--filename={name}",
            "--ioengine=io_uring",
            "--direct=1",
            "--rw=randread",
            f"--bs={like['size']}",
            f"--iodepth={like['window']}",
            "--cpus_allowed=0",
            "--invalidate=0",
            "--time_based",
            f"--runtime={like['seconds'] * 1000:.0f}ms",
        ],
        text=True,
        capture_output=True,
        timeout=TIMEOUT_S,
        check=False,
    )
    if done.returncode:
        raise Failure(f"fio: status {done.returncode}: {' '.join((done.stderr or done.stdout).split())[-300:]}")
    rate = json.loads(done.stdout[done.stdout.index("{") :])["jobs"][0]["read"]["iops"]  # notes may come first
    settings = {key: like[key] for key in ("format", "test", "size", "window", "conns", "file_size", "direct")}
    return {**settings, "engine": "local fio", "msgs_per_s": rate, "bytes_per_s": rate * like["size"]}
