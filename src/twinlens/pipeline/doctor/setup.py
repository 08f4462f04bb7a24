"""The checks that need no job: models, data, tools, disk, memory and GPUs.

The doctor makes them for all that a config holds, and a run for the jobs that it is about to start.
"""

import json
import os
import shutil
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

from twinlens.errors import TwinlensError
from twinlens.models.hub import CONFIGS, PICKLES, SAFETENSORS, download, fetch_model
from twinlens.pipeline import resources
from twinlens.pipeline.doctor import Finding, finding
from twinlens.pipeline.gpus import visible_gpus
from twinlens.pipeline.plan import Plan

ENVIRONMENT_GB = {"cpu": 3, "cuda": 8}  # for each one; rough
SECONDS = 15  # to wait for a host


@dataclass
class Needs:
    """What is still to be fetched, and what the largest job will take."""

    rules: set[str] | None  # None for all that the config has
    models: list[str]
    downloads: list[Path]
    remote_folders: list[str]
    disk_gb: float  # in the working folder
    memory_gb: float
    gpus: int


def write_findings(plan: Plan, path: str, *, in_conda: bool, is_local: bool) -> None:
    """For the rule `check_setup`."""
    Path(path).write_text(json.dumps(check_setup(plan, in_conda=in_conda, is_local=is_local)))


def check_setup(plan: Plan, *, in_conda: bool, is_local: bool) -> list[Finding]:
    """`is_local` if jobs run on this machine, and not through a scheduler."""
    config, on_gpu = plan.config, plan.config.device == "cuda"
    weights = _largest(plan, plan.models_in_use())
    environments = len(plan.environments_in_use()) * ENVIRONMENT_GB["cuda" if on_gpu else "cpu"]
    needs = Needs(
        rules=None,
        models=plan.models_in_use(),
        downloads=[path for path in plan.data_files() if not path.exists()],
        remote_folders=[url for study in plan.chosen for url in study.remote_folders()],
        disk_gb=_results_gb(plan, config.studies) + in_conda * environments,
        # On their way to a GPU, the weights pass through memory a part at a time.
        memory_gb=resources.memory_gb(config, 0 if on_gpu else weights),
        gpus=on_gpu * resources.gpu_count(config, weights),
    )
    return _findings(plan, needs, in_conda, is_local)


def check_jobs(plan: Plan, jobs: list[tuple[str, Any]], *, in_conda: bool, is_local: bool) -> None:
    """Refuse to start jobs, each given with its rule, that could not all finish.

    Where the doctor asks for a margin, this asks for the least that could do.
    """
    rules = {rule for rule, _ in jobs}
    outputs = {Path(file) for _, job in jobs for file in job.output}
    loaded = [job.wildcards.model for _, job in jobs if hasattr(job.rule.params, "dtype")]
    on_cpu = plan.config.device == "cpu" or not visible_gpus()
    needs = Needs(
        rules=rules,
        models=[job.wildcards.model for rule, job in jobs if rule == "fetch_model"],
        downloads=sorted(outputs & set(plan.sources.pending)),
        remote_folders=[
            url
            for study in plan.chosen
            if outputs & {Path(plan.results, file) for file in study.remote_samples()}
            for url in study.remote_folders()
        ],
        disk_gb=_results_gb(plan, [s for s in plan.studies if f"summarise_{s}" in rules], 2 / 3),
        memory_gb=on_cpu * _largest(plan, loaded),
        gpus=max((job.resources.get("gpu", 0) for _, job in jobs), default=0),
    )
    findings = _findings(plan, needs, in_conda, is_local)
    if faults := [f"\n  {subject}: {text}" for subject, is_fine, text in findings if not is_fine]:
        raise TwinlensError(f"This run could not finish, so no job was started.{''.join(faults)}")


def _findings(plan: Plan, needs: Needs, in_conda: bool, is_local: bool) -> list[Finding]:
    with ThreadPoolExecutor(16) as pool:  # they wait for hosts
        findings = list(pool.map(lambda check: finding(*check), _sources(plan, needs)))
    fine = {subject for subject, is_fine, _ in findings if is_fine}
    weights = sum(_download_gb(plan, name) for name in needs.models if f"model {name}" in fine)
    findings.append(finding("tools", _check_tools, plan, needs.rules, in_conda))
    findings.append(finding("disk", _check_disk, needs.disk_gb, weights))
    if is_local:
        findings.append(finding("memory", _check_memory, needs.memory_gb))
    if is_local and needs.gpus:
        findings.append(finding("GPUs", _check_gpus, needs.gpus))
    return findings


def _sources(plan: Plan, needs: Needs) -> Iterator[tuple[Any, ...]]:
    for name in needs.models:
        yield f"model {name}", _check_model, plan, name
    for path in needs.downloads:
        yield f"data {path.name}", _check_download, plan.sources.pending[path][0]
    for url in needs.remote_folders:
        yield "data", _check_remote_folder, url


def _check_model(plan: Plan, name: str) -> str:
    size = _download_gb(plan, name)
    return f"can be downloaded ({size:.1f} GB)" if size else "is on this machine"


@cache
def _download_gb(plan: Plan, name: str) -> float:
    """The size of the checkpoint's own files, whatever dtype the run loads them in."""
    model, allow_pickle = plan.config.models[name], plan.config.allow_pickle
    if Path(model.id).expanduser().is_dir():
        fetch_model(model.id, model.revision, allow_pickle)
        return 0
    folder = download(model.id, model.revision, CONFIGS)  # a gated model refuses even these
    for file in SAFETENSORS + PICKLES:
        if (size := _missing_bytes(model.id, folder, file)) is None:
            continue
        if file in PICKLES and not allow_pickle:
            raise TwinlensError(
                "It has only pickled weights. If you trust it, set allow_pickle=true."
            )
        return size / 1e9
    raise TwinlensError("It has no weights in the cache, and the hub offers none.")


def _missing_bytes(model: str, folder: Path, file: str) -> float | None:
    """Of a file of weights, or of the shards that it lists. None where there is no such file."""
    if not (folder / file).exists():
        try:
            size = get_hf_file_metadata(hf_hub_url(model, file, revision=folder.name)).size
        except Exception:  # each release of the client has network errors of its own
            return None
        if not file.endswith(".json"):
            return size
    if not file.endswith(".json"):
        return 0
    index = json.loads((download(model, folder.name, [file]) / file).read_bytes())
    shards = set(index["weight_map"].values())
    missing = [shard for shard in shards if not (folder / shard).exists()]
    return index.get("metadata", {}).get("total_size", 0) * len(missing) / len(shards)


def _check_download(url: str) -> str:
    """The reply's headers are enough, so its body is left unread."""
    try:
        urllib.request.urlopen(url, timeout=SECONDS).close()
    except (OSError, ValueError) as error:
        raise TwinlensError(
            f"Cannot reach {url}: {error}. Set `mirror`, or the dataset's `source`."
        ) from error
    return "can be downloaded"


def _check_remote_folder(url: str) -> str:
    """For a dataset that is read in place, as the speech clips are."""
    try:
        system, folder = fsspec.url_to_fs(url)
        system.ls(folder)
    except Exception as error:  # each file system raises errors of its own
        raise TwinlensError(f"Cannot read {url}: {error}") from error
    return "can be read"


def _check_tools(plan: Plan, rules: set[str] | None, in_conda: bool) -> str:
    if in_conda and rules is None and not shutil.which("conda"):
        raise TwinlensError("There is no conda on the PATH. `make run SDM=conda` installs one.")
    for study in plan.chosen if rules is None else plan.studies.values():
        study.check_tools(rules, plan.root / "envs" if in_conda else None)
    return "all that the studies need"


def _check_disk(here_gb: float, weights_gb: float) -> str:
    """The hub's cache and the working folder may share a disk."""
    disks: dict[int, tuple[Path, float]] = {}
    for wanted, size in ((Path.cwd(), here_gb), (Path(constants.HF_HUB_CACHE), weights_gb)):
        folder = next(path for path in (wanted, *wanted.absolute().parents) if path.exists())
        device = folder.stat().st_dev
        disks[device] = folder, size + disks.get(device, (None, 0))[1]
    for folder, size in disks.values():
        if size > (free := shutil.disk_usage(folder).free / 1e9):
            raise TwinlensError(
                f"The run needs about {size:.1f} GB on the disk of {folder}, which has {free:.1f} "
                "free. HF_HOME moves the models."
            )
    return f"room for about {here_gb + weights_gb:.1f} GB"


def _check_memory(needed_gb: float) -> str:
    held = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    found = f"The largest job needs about {needed_gb:.0f} GB, and this machine has {held:.0f}."
    if needed_gb > held:
        raise TwinlensError(f"{found} Choose a smaller model, or another `dtype`.")
    return found


def _check_gpus(needed: int) -> str:
    visible = len(visible_gpus())
    found = f"The largest job needs {needed} GPU(s), and {visible} are visible."
    if needed > visible:
        raise TwinlensError(f"{found} Check `gpu_memory_gb`, or set device=cpu.")
    return found


def _largest(plan: Plan, models: list[str]) -> float:
    return max((resources.weights_gb(plan.config.models[name]) for name in models), default=0)


def _results_gb(plan: Plan, studies: list[str], share: float = 1) -> float:
    """A `share` of the estimate for these studies, less what they have written already."""
    files = (file for study in studies for file in Path(plan.results, study).rglob("*.parquet"))
    written = sum(file.stat().st_size for file in files) / 1e9
    estimate = sum(resources.results_gb(plan.studies[study]) for study in studies)
    return max(0, share * estimate - written)
