"""Giving each job its own GPUs on a machine that has no scheduler to do it."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from twinlens.errors import TwinlensError


@contextmanager
def own_gpus(count: int, locks: Path) -> Iterator[None]:
    """Show the job only GPUs that it has locked. A killed job's locks go with it."""
    if not count or "SLURM_JOB_ID" in os.environ:
        yield
        return
    locks.mkdir(parents=True, exist_ok=True)
    visible = _visible_gpus()
    claimed: list[str] = []
    with ExitStack() as held:
        with (locks / "claiming").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            for gpu in visible:
                if len(claimed) < count and _lock(held, locks / gpu.replace("/", "-")):
                    claimed.append(gpu)
        if len(claimed) < count:
            raise TwinlensError(
                f"This job needs {count} GPU(s), and {len(claimed)} of the {len(visible)} visible "
                "are free. Pass `--resources gpu=N` with the number you have, or set device=cpu."
            )
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(claimed)
        yield


def _lock(held: ExitStack, path: Path) -> bool:
    try:
        fcntl.flock(held.enter_context(path.open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _visible_gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    return listed.stdout.split() if listed.returncode == 0 else []
