"""A job's processors: GPUs that no other job is using, and the name of what it ran on."""

import fcntl
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from twinlens.errors import TwinlensError

VISIBLE, TAKEN = "CUDA_VISIBLE_DEVICES", "TWINLENS_GPUS_TAKEN"


def take_gpus(device: str | None, count: int) -> None:
    """Leave this process seeing only GPUs that it has locked. Its locks end when it does.

    `cuda` takes `count` of them. `auto` has asked for none, and may spread a model over all that
    it sees, so it takes them all, and such jobs run one at a time.
    """
    torch = sys.modules.get("torch")
    may_use_any = device == "auto" and torch and torch.version.cuda
    if TAKEN in os.environ or not (count or may_use_any):
        return
    visible = visible_gpus()
    if count > len(visible):
        raise TwinlensError(
            f"This job needs {count} GPU(s), and {len(visible)} are visible. "
            "Check `gpu_memory_gb` and the partition, or set device=cpu."
        )
    if not count and "SLURM_JOB_ID" in os.environ and VISIBLE not in os.environ:
        taken = []  # Slurm gave this job none, so they are other people's
    else:
        taken = list(lock_gpus(visible, count or len(visible), lock_folder()))
    if taken != visible:
        # CUDA reads the variable once, and an import may already have made it do so.
        os.execve(
            sys.executable, sys.orig_argv, os.environ | {VISIBLE: ",".join(taken), TAKEN: "1"}
        )


def lock_gpus(gpus: list[str], count: int, folder: Path) -> dict[str, int]:
    """Wait for `count` of the GPUs, and give the descriptor of each one's lock."""
    folder.mkdir(parents=True, exist_ok=True)
    held: dict[str, int] = {}
    with (folder / "queue").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # one job collects at a time, so none can block another
        while True:
            for gpu in gpus:
                if len(held) < count and gpu not in held and (lock := _lock(folder, gpu)):
                    held[gpu] = lock
            if len(held) == count:
                return held
            time.sleep(0.2)


def lock_folder() -> Path:
    """On this machine's own disk. Each Slurm allocation numbers its GPUs from 0, so has its own."""
    allocation = os.environ.get("SLURM_JOB_ID", "local")
    return Path(tempfile.gettempdir(), f"twinlens-gpus-{os.getuid()}", allocation)


def visible_gpus() -> list[str]:
    """Their numbers or UUIDs, found without starting CUDA."""
    if VISIBLE in os.environ:
        return [gpu for gpu in os.environ[VISIBLE].replace(",", " ").split() if gpu != "-1"]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    return listed.stdout.split() if listed.returncode == 0 else []


def hardware() -> str:
    """The GPU's name if the job has used one, and else the CPU's."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.get_device_name()
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return named[1].strip() if named else f"{platform.machine()} CPU"


def _lock(folder: Path, gpu: str) -> int | None:
    descriptor = os.open(folder / gpu.replace("/", "-"), os.O_CREAT | os.O_WRONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.set_inheritable(descriptor, True)
    return descriptor
