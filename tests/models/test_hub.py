"""Loading by name, from a local hub that serves files and no listing of them."""

import hashlib
import shutil

import huggingface_hub
import pytest
import tiny
import torch
import world

from twinlens import TwinlensError, load
from twinlens.models.hub import describe_comet, describe_model

COMMIT = "a1" * 20


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder that is served, and the paths asked for. `mirror/` explains none of its 404s."""
    root, asked = tmp_path / "hub", []

    class Hub(world.QuietHandler):
        def do_HEAD(self):
            asked.append(self.path)
            name, _, rest = self.path[1:].partition("/resolve/")
            revision, _, file = rest.partition("/")
            faults = {
                None: not rest,
                "RepoNotFound": not (root / name).is_dir(),
                "RevisionNotFound": revision not in ("main", COMMIT),
                "EntryNotFound": not (root / name / file).is_file(),
            }
            faults = [code for code, applies in faults.items() if applies]
            body = b"" if faults else (root / name / file).read_bytes()
            self.send_response(404 if faults else 200)
            if faults and faults[0] and not name.startswith("mirror/"):
                self.send_header("X-Error-Code", faults[0])
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with world.serving(tmp_path, Hub) as url:
        settings = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
        }
        for setting, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, setting, value)
        yield root, asked


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_a_name_loads_without_a_listing_and_then_from_the_cache(hub, shard_size, monkeypatch):
    root, asked = hub
    network, tokenizer = tiny.decoder("llama")
    network.save_pretrained(root / "owner/model", max_shard_size=shard_size)
    tokenizer.save_pretrained(root / "owner/model")
    assert same_weights(load("owner/model")[0], network)
    assert describe_model("owner/model", None, False)["revision"] == COMMIT

    asked.clear()
    load("owner/model", revision=COMMIT)
    assert not [path for path in asked if "/resolve/" in path]

    # A cache that another program filled does not know which files the commit lacks.
    shutil.rmtree(next(root.parent.glob("cache/*/.no_exist")))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert same_weights(load("owner/model")[0], network)
    with pytest.raises(TwinlensError, match="Cannot download owner/other"):
        load("owner/other")


def test_pickles_are_not_even_fetched_unless_allowed(hub):
    root, asked = hub
    network, tokenizer = tiny.decoder("llama")
    folder = tiny.save((network.config, tokenizer), root / "mirror/old")
    torch.save(network.state_dict(), root / folder / "pytorch_model.bin")
    with pytest.raises(TwinlensError, match="allow_pickle"):
        load("mirror/old")
    assert not [path for path in asked if ".bin" in path]
    assert same_weights(load("mirror/old", allow_pickle=True)[0], network)


def test_an_adapter_brings_its_base(hub):
    peft = pytest.importorskip("peft")
    root, _ = hub
    network, tokenizer = tiny.decoder("llama")
    tiny.save((network, tokenizer), root / "owner/base")
    adapted = peft.get_peft_model(network, peft.LoraConfig(init_lora_weights=False))
    adapted.peft_config["default"].base_model_name_or_path = "owner/base"
    adapted.save_pretrained(root / "mirror/adapter", save_embedding_layers=False)
    assert same_weights(load("mirror/adapter")[0], adapted)


def test_comet_brings_its_encoders_tokenizer_and_not_its_weights(hub):
    root, asked = hub
    tiny.save(tiny.decoder("llama"), root / "owner/encoder")
    (root / "owner/comet/checkpoints").mkdir(parents=True)
    (root / "owner/comet/checkpoints/model.ckpt").write_text("weights")
    (root / "owner/comet/hparams.yaml").write_text("pretrained_model: owner/encoder")
    folder = describe_comet("owner/comet")["folder"]
    assert (root / folder / "checkpoints/model.ckpt").read_text() == "weights"
    assert f"/owner/encoder/resolve/{COMMIT}/tokenizer.json" in asked
    assert not [path for path in asked if "safetensors" in path]


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        ("owner/typo", None, "neither a folder nor a model"),
        ("mirror/typo", None, "neither a folder nor a model"),
        ("owner/empty", "v9", "has no revision 'v9'"),
        ("owner/empty", None, r"has no config\.json"),
    ],
)
def test_what_is_missing_is_named(hub, name, revision, message):
    (hub[0] / "owner/empty").mkdir(parents=True)
    with pytest.raises(TwinlensError, match=message):
        load(name, revision=revision)
