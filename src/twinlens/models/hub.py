"""Finding a model's files: in a folder, in the cache or on the Hugging Face hub.

Files are asked for by name, as Transformers does, since a mirror need not serve a listing of them.
Jobs that have no torch use this module.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from twinlens.errors import TwinlensError

ADAPTER_CONFIG = "adapter_config.json"
CONFIGS = ["config.json", ADAPTER_CONFIG]
SETTINGS = [
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
]
VOCABULARIES = [  # what a tokenizer is built from, where there is no tokenizer.json
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tekken.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
    "target_vocab.json",
]
SAFETENSORS = ["model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors"]
PICKLES = ["pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin"]


def fetch_model(name: str | Path, revision: str | None = None, allow_pickle: bool = False) -> Path:
    """The folder that holds a model, downloaded if need be. Only one form of weights is fetched."""
    folder = Path(name).expanduser()
    on_hub = not folder.is_dir()
    if on_hub:
        folder = _download_model(str(name), revision, allow_pickle)
    if not _holds(folder, CONFIGS):
        raise TwinlensError(f"{name} is not a Hugging Face model: it has no config.json.")
    if _holds(folder, SAFETENSORS):
        return folder
    if not _holds(folder, PICKLES) and (allow_pickle or not on_hub):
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
    files = ["hparams.yaml", "checkpoints/model.ckpt"]
    folder = Path(name) if local else download(name, None, files)
    encoder = yaml.safe_load((folder / "hparams.yaml").read_bytes())["pretrained_model"]
    if not Path(encoder).is_dir():
        download(encoder, None, ["config.json", *SETTINGS, *VOCABULARIES])
    return {
        "id": name,
        "revision": None if local else folder.name,
        "folder": str(folder.absolute()),
    }


def download(name: str, revision: str | None, files: list[str]) -> Path:
    """Fetch whichever of these files the hub has, all from one commit, and give their folder."""
    with _explained(name, revision):
        folder = _snapshot(name, revision, files)
        _add(name, folder, files)
    return folder


def _download_model(name: str, revision: str | None, allow_pickle: bool) -> Path:
    with _explained(name, revision):
        folder = _snapshot(name, revision, CONFIGS)
        was_cached = _holds(folder, SAFETENSORS + PICKLES)
        try:
            _add(name, folder, CONFIGS + SETTINGS)
            if not (folder / "tokenizer.json").exists():
                _add(name, folder, VOCABULARIES)
            _add(name, folder, SAFETENSORS)
            if allow_pickle and not _holds(folder, SAFETENSORS):
                _add(name, folder, PICKLES)
        except errors.LocalEntryNotFoundError:  # the hub is out of reach
            if not was_cached:
                raise
        for file in SAFETENSORS if _holds(folder, SAFETENSORS) or not allow_pickle else PICKLES:
            if file.endswith(".index.json") and (folder / file).exists():
                for shard in sorted(set(_read_json(folder / file)["weight_map"].values())):
                    hf_hub_download(name, shard, revision=folder.name)
    return folder


def _snapshot(name: str, revision: str | None, files: list[str]) -> Path:
    """The cache's folder for the commit that `revision` names, by the first file that it has."""
    unreached = None
    for file in files:
        try:
            if path := _get(name, file, revision):
                return path.parents[file.count("/")]
        except errors.LocalEntryNotFoundError as error:  # the next file may be cached
            unreached = error
    raise unreached or TwinlensError(
        f"{name!r} is neither a folder nor a model on the hub: it has no {files[0]}."
    )


def _add(name: str, folder: Path, files: Iterable[str]) -> None:
    """The cache also remembers which files a commit lacks, so the hub is asked only once."""
    for file in files:
        if try_to_load_from_cache(name, file, revision=folder.name) is None:
            _get(name, file, folder.name)


def _get(name: str, file: str, revision: str | None) -> Path | None:
    """None where the hub has no such file. A mirror says so with a bare 404."""
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.EntryNotFoundError as error:
        response = getattr(error.__cause__ or error, "response", None)
        if response is None or response.status_code != HTTPStatus.NOT_FOUND:
            raise
        return None


def _holds(folder: Path, files: Iterable[str]) -> bool:
    return any((folder / file).exists() for file in files)


@contextmanager
def _explained(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except TwinlensError:
        raise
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
