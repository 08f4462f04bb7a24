"""The checks that need no job: models, data, tools, disk and memory."""

import json
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from twinlens.errors import TwinlensError
from twinlens.pipeline import internals, resources
from twinlens.pipeline.doctor import sources
from twinlens.pipeline.doctor.findings import Finding, finding
from twinlens.pipeline.gpus import visible_gpus
from twinlens.pipeline.plan import Plan

RESULTS_GB = 2
ENVIRONMENT_GB = {"cpu": 3, "cuda": 8}  # for each one; rough


def write_findings(plan: Plan, workflow: Any, path: str) -> None:
    """For the rule `check_setup`."""
    in_conda, is_local = internals.uses_conda(workflow), internals.runs_locally(workflow)
    Path(path).write_text(json.dumps(check_setup(plan, in_conda=in_conda, is_local=is_local)))


def check_setup(plan: Plan, *, in_conda: bool, is_local: bool) -> list[Finding]:
    """`is_local` if jobs run on this machine, and not through a scheduler."""
    checks = list(_checks(plan, in_conda, is_local))
    with ThreadPoolExecutor(16) as pool:  # most of them wait for a host
        return list(pool.map(lambda check: finding(*check), checks))


def _checks(plan: Plan, in_conda: bool, is_local: bool) -> Iterator[tuple[Any, ...]]:
    config = plan.config
    for name in plan.models_in_use():
        yield f"model {name}", sources.check_model, config.models[name], config.allow_pickle
    for path in plan.data_files():
        if path in plan.sources.pending and not path.exists():
            yield f"data {path.name}", sources.check_download, plan.sources.pending[path][0]
    for url in (url for study in plan.chosen for url in study.remote_folders()):
        yield "data", sources.check_remote_folder, url
    yield "tools", _check_tools, plan, in_conda
    yield "disk", _check_disk, plan, in_conda
    if is_local:
        yield "memory", _check_memory, plan
    if is_local and config.device == "cuda":
        yield "GPUs", _check_gpus, plan


def _check_tools(plan: Plan, in_conda: bool) -> str:
    if in_conda and not shutil.which("conda"):
        raise TwinlensError("There is no conda on the PATH. `make run SDM=conda` installs one.")
    for study in plan.chosen:
        study.check_tools(None, plan.root / "envs" if in_conda else None)
    return "all that the studies need"


def _check_disk(plan: Plan, in_conda: bool) -> str:
    """The hub's cache and the working folder may share a disk."""
    models = [plan.config.models[name] for name in plan.models_in_use()]
    weights = sum(resources.weights_gb(model) for model in models if not sources.is_at_hand(model))
    each = ENVIRONMENT_GB["cuda" if plan.config.device == "cuda" else "cpu"]
    here = RESULTS_GB + in_conda * each * len(plan.environments_in_use())
    disks: dict[int, tuple[Path, float]] = {}
    for wanted, size in ((Path.cwd(), here), (Path(constants.HF_HUB_CACHE).absolute(), weights)):
        folder = next(path for path in (wanted, *wanted.parents) if path.exists())
        disks[folder.stat().st_dev] = folder, size + disks.get(folder.stat().st_dev, (None, 0))[1]
    for folder, size in disks.values():
        if size > (free := shutil.disk_usage(folder).free / 1e9):
            raise TwinlensError(
                f"The run needs about {size:.0f} GB on the disk of {folder}, which has {free:.0f} "
                "free. HF_HOME moves the models."
            )
    return f"room for about {here + weights:.0f} GB"


def _check_memory(plan: Plan) -> str:
    """On a GPU the weights pass through memory a part at a time."""
    name, weights = _largest(plan)
    needed = resources.memory_gb(plan.config, 0 if plan.config.device == "cuda" else weights)
    held = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    if needed > held:
        raise TwinlensError(f"{name} needs about {needed:.0f} GB, and this machine has {held:.0f}.")
    return f"{held:.0f} GB, and the largest job needs about {needed:.0f}"


def _check_gpus(plan: Plan) -> str:
    name, weights = _largest(plan)
    needed, found = max(1, resources.gpu_count(plan.config, weights)), len(visible_gpus())
    if needed > found:
        raise TwinlensError(f"{name} needs {needed} GPU(s), and {found} are visible.")
    return f"{found} visible, and the largest job needs {needed}"


def _largest(plan: Plan) -> tuple[str, float]:
    sizes = {name: resources.weights_gb(plan.config.models[name]) for name in plan.models_in_use()}
    return max(sizes.items(), key=lambda size: size[1], default=("The logic model", 0))
