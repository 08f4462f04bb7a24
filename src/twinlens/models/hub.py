"""Finding a model's files: in a folder, in the cache or on the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import errors, snapshot_download

from twinlens.errors import TwinlensError

SAFE_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.jinja", "*.safetensors"]
PICKLES = ["pytorch_model*.bin", "adapter_model.bin"]
ADAPTER_CONFIG = "adapter_config.json"


def fetch_model(name: str | Path, revision: str | None = None, allow_pickle: bool = False) -> Path:
    """The folder that holds a model, downloaded if need be. Only one form of weights is fetched."""
    folder = Path(name).expanduser()
    on_hub = not folder.is_dir()
    if on_hub:
        folder = download(str(name), revision, SAFE_FILES, ["*/*", "consolidated*"])
    if not (folder / "config.json").exists() and not (folder / ADAPTER_CONFIG).exists():
        raise TwinlensError(f"{name} is not a Hugging Face model: it has no config.json.")
    if any(folder.glob("*.safetensors")):
        return folder
    if on_hub and allow_pickle:
        download(str(name), revision, PICKLES)
    has_pickles = any(file for pattern in PICKLES for file in folder.glob(pattern))
    if not has_pickles and (allow_pickle or not on_hub):
        raise TwinlensError(f"{name} has no weights: model.safetensors is missing.")
    if not allow_pickle:
        raise TwinlensError(
            f"{name} has no safetensors weights, and pickled ones can run code when loaded. "
            "If you trust it, set allow_pickle (--allow-pickle on the command line)."
        )
    return folder


def base_of_adapter(folder: Path, allow_pickle: bool) -> Path | None:
    """The folder of the model that a PEFT adapter was trained on. None for a whole model."""
    if not (folder / ADAPTER_CONFIG).exists() or any(folder.glob("model*.safetensors")):
        return None
    adapter = _read_json(folder / ADAPTER_CONFIG)
    if not adapter.get("base_model_name_or_path"):
        raise TwinlensError(
            f"{folder / ADAPTER_CONFIG} names no base model. Set its base_model_name_or_path."
        )
    try:
        return fetch_model(
            adapter["base_model_name_or_path"], adapter.get("revision"), allow_pickle
        )
    except TwinlensError as error:
        raise TwinlensError(
            f"Cannot find the base model of the adapter {folder}: {error}"
        ) from error


def commit_of(name: str | Path, folder: Path) -> str | None:
    """The hub's cache names each folder after its commit. A user's own folder has none."""
    return None if Path(name).expanduser().is_dir() else folder.name


def describe_model(id: str, revision: str | None, allow_pickle: bool) -> dict[str, str | None]:
    """Fetch a model, and say where it is and which commit that is."""
    folder = fetch_model(id, revision, allow_pickle)
    whole_model = base_of_adapter(folder, allow_pickle) or folder
    return {
        "id": id,
        "revision": commit_of(id, folder) or revision,
        "model_type": _read_json(whole_model / "config.json").get("model_type"),
        "folder": str(folder.absolute()),
    }


def describe_comet(name: str) -> dict[str, str | None]:
    """Fetch a COMET checkpoint, and the tokenizer and config of the encoder that it is built on."""
    local = Path(name).is_dir()
    folder = Path(name) if local else download(name, None, ["hparams.yaml", "checkpoints/*"])
    encoder = yaml.safe_load((folder / "hparams.yaml").read_bytes())["pretrained_model"]
    if not Path(encoder).is_dir():
        download(encoder, None, ["*.json", "*.model"], ["*/*"])
    return {
        "id": name,
        "revision": None if local else folder.name,
        "folder": str(folder.absolute()),
    }


def download(
    name: str, revision: str | None, wanted: list[str], unwanted: list[str] | None = None
) -> Path:
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=wanted, ignore_patterns=unwanted
            )
        )
    except errors.GatedRepoError as error:
        raise TwinlensError(
            f"{name} is gated. Accept its licence at https://huggingface.co/{name}, then run "
            "`hf auth login` or set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise TwinlensError(f"{name} has no revision {revision!r}.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TwinlensError(
            f"{name!r} is neither a folder nor a model on the hub. Check the spelling; for a "
            "private model, run `hf auth login` or set HF_TOKEN."
        ) from error
    except Exception as error:  # each release of the client has network errors of its own
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise TwinlensError(f"Cannot download {name}: {cause}") from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise TwinlensError(f"{path} is not JSON: {error}.") from error
