"""Datasets and models from a local server that misbehaves."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
import world

from twinlens import TwinlensError, TwinlensWarning, ffn_lens
from twinlens.datasets.catalog import GIT_BLOBS
from twinlens.datasets.download import download
from twinlens.datasets.sources import SAMPLES, Sources

BODY = b"house casa\n" * 100
CHECKSUM = hashlib.sha256(BODY).hexdigest()


def answering(*answers):
    """A handler that gives each (status, body) in turn, and the last one for ever."""
    waiting = list(answers)

    class Handler(world.QuietHandler):
        def do_GET(self):
            status, body = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            self.send_response(status)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write(body)

    return Handler


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)


def test_a_download_is_retried(tmp_path):
    with world.serving(tmp_path, answering((503, BODY), (200, BODY[:50]), (200, BODY))) as url:
        assert download(f"{url}/a.txt", tmp_path / "a.txt", CHECKSUM).read_bytes() == BODY


@pytest.mark.parametrize(
    ("answer", "checksum", "message"),
    [
        ((200, BODY[:50]), None, "IncompleteRead"),
        ((200, BODY.upper()), CHECKSUM, "does not have the checksum"),
        ((500, BODY), None, "500 Server Error"),
    ],
)
def test_a_failed_download_leaves_nothing(tmp_path, answer, checksum, message):
    with (
        world.serving(tmp_path, answering(answer)) as url,
        pytest.raises(TwinlensError, match=message),
    ):
        download(f"{url}/a.txt", tmp_path / "a.txt", checksum)
    assert not list(tmp_path.iterdir())


def test_a_file_with_no_checksum_is_held_to_its_git_id_or_reported(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes(BODY)
    blob = subprocess.check_output(["git", "hash-object", tmp_path / "a.txt"], text=True).strip()
    with world.serving(tmp_path) as url:
        with pytest.warns(TwinlensWarning, match=f"No checksum is known.*{CHECKSUM}"):
            download(f"{url}/a.txt", tmp_path / "unknown/a.txt", None)
        monkeypatch.setitem(GIT_BLOBS, f"{url}/a.txt", blob)
        assert download(f"{url}/a.txt", tmp_path / "same/a.txt", None).read_bytes() == BODY
        (tmp_path / "a.txt").write_bytes(BODY.upper())
        with pytest.raises(TwinlensError, match="is not the git blob"):
            download(f"{url}/a.txt", tmp_path / "changed/a.txt", None)
    assert not list((tmp_path / "changed").iterdir())


def test_the_official_short_formulas_are_held_to_a_git_id():
    sources = Sources(Path("d"))
    url, _ = sources.pending[sources.file("logic", "prop/proprandom12.src")]
    assert url in GIT_BLOBS


def test_a_source_beats_a_mirror_which_beats_samples_and_downloads(tmp_path):
    (tmp_path / "muse").mkdir()
    (tmp_path / "muse/en-es.txt").touch()
    own = Sources(Path("d"), tmp_path, True, {"muse": {"source": "http://127.0.0.1/words"}})
    path = own.muse("es")
    assert own.pending[path][0] == "http://127.0.0.1/words/en-es.txt"
    assert Sources(Path("d"), tmp_path, True).muse("es") == tmp_path / "muse/en-es.txt"
    assert Sources(Path("d"), None, True).muse("es") == SAMPLES / "muse/en-es.txt"
    assert Sources(Path("d")).muse("es") not in (path, SAMPLES / "muse/en-es.txt")


def test_unknown_and_gated_models_say_what_to_do(tmp_path):
    class Hub(world.QuietHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header(
                "X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound"
            )
            self.end_headers()

        do_HEAD = do_GET

    program = (
        "import sys, twinlens.models.hub as hub\n"
        "for name in 'owner/gated', 'owner/typo', './no/such/folder':\n"
        "    try: hub.fetch_model(name)\n"
        "    except hub.TwinlensError as error: print(error)"
    )
    with world.serving(tmp_path, Hub) as url:
        environment = os.environ | {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        gated, *unknown = subprocess.check_output(
            [sys.executable, "-c", program], env=environment, text=True
        ).splitlines()
    assert "owner/gated is gated. Accept its licence" in gated
    assert ["neither a folder nor a model" in line for line in unknown] == [True, True]


def test_pickles_are_loaded_only_on_request(tmp_path):
    model, tokenizer = tiny.decoder("llama")
    tiny.save((model.config, tokenizer), tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(TwinlensError, match="allow_pickle"):
        ffn_lens(tmp_path, "a")
    expected = ffn_lens((model, tokenizer), "a").assign(model=str(tmp_path))
    assert ffn_lens(tmp_path, "a", allow_pickle=True).equals(expected)


def test_missing_weights_are_not_replaced_by_random_ones(tmp_path):
    model, tokenizer = tiny.decoder("llama")
    del model.model.layers[1].mlp.up_proj
    with pytest.raises(TwinlensError, match=r"lacks weights, such as model.layers.1.mlp.up_proj"):
        ffn_lens(tiny.save((model, tokenizer), tmp_path), "a")
