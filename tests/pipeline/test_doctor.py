"""`twinlens doctor`, against a local hub and a local server of datasets."""

import shutil
from types import SimpleNamespace

import pytest
import tiny
import world

from twinlens.pipeline.doctor import device
from twinlens.pipeline.doctor.setup import check_setup
from twinlens.pipeline.plan import Plan

LOGIC = {"studies": ["logic"]}


def test_it_names_what_would_fail_and_tries_both_lenses(tmp_path):
    for name in ("safe", "pickled"):
        tiny.save(tiny.encoder_decoder("t5/flan"), tmp_path / "hub/tiny" / name)
    weights = tmp_path / "hub/tiny/pickled/model.safetensors"
    weights.rename(weights.with_name("pytorch_model.bin"))
    models = ["tiny/safe", "tiny/pickled", "tiny/missing", "gated/model"]
    with world.hub(tmp_path / "hub") as (network, _), world.serving(tmp_path) as url:
        config = {"studies": ["capitals"], "capitals": {"models": models}, "speech": {"clips": 1}}
        config = world.served(config, url, "capitals")
        printed = world.run(tmp_path, config, command="doctor", succeeds=False, **network)
    for line in (
        "`speech` has no effect",
        "ok    model tiny-safe: can be downloaded",
        "FAIL  model tiny-pickled: It has only pickled weights",
        "FAIL  model tiny-missing: 'tiny/missing' is neither a folder nor a model",
        "FAIL  model gated-model: gated/model is gated",
        "FAIL  data countries.json: Cannot reach",
        "ok    FFN Lens in float32",
        "ok    DecoderLens in float32",
        "4 check(s) failed.",
    ):
        assert line in printed
    assert not list(tmp_path.glob("hub/.cache/**/*.safetensors"))
    assert not (tmp_path / "results").exists()


def test_a_bad_config_is_its_one_finding(tmp_path):
    printed = world.run(tmp_path, {"devise": "cpu"}, command="doctor", succeeds=False)
    assert "Did you mean 'device'" in printed
    assert "1 check(s) failed." in printed


@pytest.mark.parametrize(
    ("given", "subject", "text"),
    [
        ({"memory_gb": 10**5}, "memory", "needs about 100005 GB"),
        ({"device": "cuda"}, "GPUs", "needs 1 GPU(s), and 0 are visible"),
        ({}, "disk", "which has 1.0 free"),
        ({}, "tools", "no conda"),
    ],
)
def test_too_small_a_machine(monkeypatch, given, subject, text):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e9))
    findings = check_setup(Plan(LOGIC | given, world.ROOT), in_conda=True, is_local=True)
    assert text in {name: said for name, is_fine, said in findings if not is_fine}[subject]


def test_a_device_that_computes_wrongly_fails(monkeypatch):
    lens = device.ffn_lens

    def off_the_cpu(*arguments, device, **options):
        table = lens(*arguments, device="cpu", **options)
        return table.assign(contribution=table["contribution"] * (1 if device == "cpu" else 1.1))

    monkeypatch.setattr(device, "ffn_lens", off_the_cpu)
    found = {name: said for name, is_fine, said in device.check_device("auto", 1) if not is_fine}
    assert found["FFN Lens in float32"] == "Its values are 10.0% off the CPU's."
