"""Whether a run's models and datasets are within reach. Only a model's config is downloaded."""

import urllib.request
from pathlib import Path

import fsspec
from huggingface_hub import list_repo_files, try_to_load_from_cache

from twinlens.errors import TwinlensError
from twinlens.models.hub import download, fetch_model
from twinlens.studies.settings import Model

SECONDS = 15


def check_model(model: Model, allow_pickle: bool) -> str:
    """A gated model refuses even its config."""
    if not is_at_hand(model):
        download(model.id, model.revision, ["config.json", "adapter_config.json"])
        try:
            files = list_repo_files(model.id, revision=model.revision)
        except Exception as error:  # each release of the client has network errors of its own
            raise TwinlensError(f"Its weights are not cached, and the hub says: {error}") from error
        if not allow_pickle and not any(name.endswith(".safetensors") for name in files):
            raise TwinlensError(
                "It has only pickled weights. If you trust it, set allow_pickle=true."
            )
        return "can be downloaded"
    if Path(model.id).expanduser().is_dir():
        fetch_model(model.id, model.revision, allow_pickle)
    return "is on this machine"


def is_at_hand(model: Model) -> bool:
    """Whether it is a folder, or has weights in the hub's cache."""
    if Path(model.id).expanduser().is_dir():
        return True
    try:
        config = try_to_load_from_cache(model.id, "config.json", revision=model.revision)
    except ValueError:  # not a hub id, which `download` will say
        return False
    files = Path(config).parent.iterdir() if isinstance(config, str) else ()
    return any(file.suffix in (".safetensors", ".bin") for file in files)


def check_download(url: str) -> str:
    """The reply's headers are enough, so its body is left unread."""
    try:
        urllib.request.urlopen(url, timeout=SECONDS).close()
    except (OSError, ValueError) as error:
        raise TwinlensError(
            f"Cannot reach {url}: {error}. Set `mirror`, or the dataset's `source`."
        ) from error
    return "can be downloaded"


def check_remote_folder(url: str) -> str:
    """For a dataset that is read in place, as the speech clips are."""
    try:
        system, folder = fsspec.url_to_fs(url)
        system.ls(folder)
    except Exception as error:  # each file system raises errors of its own
        raise TwinlensError(f"Cannot read {url}: {error}") from error
    return "can be read"
