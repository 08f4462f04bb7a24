"""The processors that a job ran on."""

import platform
import re
import sys
from pathlib import Path


def hardware() -> str:
    """The GPU's name if the job has used one, and else the CPU's."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.get_device_name()
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return named[1].strip() if named else f"{platform.machine()} CPU"
