"""Runs that are killed, refused or sharded differently."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import world
from safetensors.numpy import save_file
from world import changed, jobs, run

from twinlens.pipeline.running import damage_among

TARGET = "summarise_capitals"
SHARD = "results/tiny/capitals/flan-t5-large/outputs-1of1.parquet"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return world.tiny_config(tmp_path_factory.mktemp("world")) | {"studies": ["capitals"]}


@pytest.fixture(scope="module")
def revived(tmp_path_factory, config):
    """A run that was killed after a job's first output and started again, and its later jobs."""
    folder = tmp_path_factory.mktemp("run")
    kill_when(world.launch(folder, config, TARGET, "--cores", "1"), (folder / SHARD).exists)
    shutil.rmtree(folder / ".snakemake/locks")
    return folder, jobs(run(folder, config, TARGET))


@pytest.fixture
def finished(revived, tmp_path):
    return shutil.copytree(revived[0], tmp_path / "copy", symlinks=True)


def kill_when(process, happened, how=signal.SIGKILL):
    while not happened():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)
    os.killpg(process.pid, how)
    process.communicate()


def is_running(folder, rule):
    """Snakemake removes a job's outputs before it starts it, and Ctrl-C in between is missed."""
    scripts = {str(path) for path in folder.glob(f".snakemake/scripts/*.{rule}.py")}
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    return any(scripts.intersection(command) for command in commands)


def test_a_job_that_was_killed_after_its_first_output_is_repeated(revived):
    assert revived[1]["decode_capitals"] == 1
    assert "ask_capitals" not in revived[1]


def test_a_killed_run_repeats_only_the_shard_in_flight_and_shards_change_nothing(finished, config):
    sharded, results = changed(config, run="sharded", capitals={"shards": 2}), finished / "results"
    done = results / "sharded/benchmarks/decode_capitals"
    process = world.launch(finished, sharded, TARGET, "--cores", "1")
    started = results / "sharded/logs/decode_capitals"
    kill_when(process, lambda: len(list(started.glob("*"))) == 2 and any(done.glob("*")))
    assert jobs(run(finished, sharded, TARGET, "--nolock"))["decode_capitals"] == 1
    world.assert_same_tables(results / "tiny", results / "sharded")
    world.assert_same_tables(results / "tiny", results / "sharded", "capitals/*/scores.parquet")


def test_a_damaged_shard_is_named_with_the_way_to_remake_it(finished, config):
    (finished / SHARD).write_bytes((finished / SHARD).read_bytes()[:100])
    printed = run(finished, config, TARGET, "--forcerun", "score_capitals", succeeds=False)
    assert "Traceback" not in printed
    subprocess.run(re.search("`(rm .*?)`", printed)[1], shell=True, cwd=finished, check=True)
    assert jobs(run(finished, config, TARGET, "-n")).keys() >= {"decode_capitals", TARGET}


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_changed_setting_outlasts_a_job_that_fails_or_is_interrupted(
    finished, config, interrupted
):
    shorter = changed(config, capitals={"max_new_tokens": 1})
    if interrupted:
        process = world.launch(finished, shorter, TARGET, "--cores", "1")
        kill_when(process, lambda: is_running(finished, "decode_capitals"), signal.SIGINT)
    else:
        made_up = {"CUDA_VISIBLE_DEVICES": "GPU-none"}
        printed = run(finished, changed(shorter, device="cuda"), TARGET, succeeds=False, **made_up)
        assert "sees no such GPU" in printed
        assert "Traceback" not in printed
    assert not (finished / SHARD).exists()
    assert jobs(run(finished, shorter, TARGET, "-n")).keys() >= {"decode_capitals", TARGET}


@pytest.mark.parametrize("record", ['{"id": "cut sho', '{"folder": "/no/such/folder"}'])
def test_a_damaged_record_or_model_is_named(tmp_path, record):
    (tmp_path / "model").mkdir()
    save_file({"weight": np.ones(9)}, weights := tmp_path / "model/model.safetensors")
    (tmp_path / "a b.json").write_text(record)
    inputs = tmp_path / "a b.json", tmp_path / "model"
    assert f"`rm -r '{inputs[0]}'`" in damage_among(inputs, tmp_path)
    weights.write_bytes(weights.read_bytes()[:-1])
    assert f"`rm -r '{inputs[0]}' {inputs[1]}`" in damage_among(inputs, tmp_path)
    assert damage_among(inputs, "elsewhere") is None  # a user's own file is never to be removed


def test_half_a_download_is_not_taken_for_whole(tmp_path, config):
    checked, stalled, killed = threading.Event(), threading.Event(), threading.Event()

    class StallsOnce(world.QuietHandler):
        def copyfile(self, source, destination):
            if stalled.is_set() or not checked.is_set():  # a run first sees that the host answers
                checked.set()
                return super().copyfile(source, destination)
            destination.write(source.read(50))
            stalled.set()
            return killed.wait()

    with world.serving(config["mirror"], StallsOnce) as url:
        served = world.served(config, url, "capitals")
        kill_when(world.launch(tmp_path, served, "ask_capitals", "--cores", "1"), stalled.is_set)
        killed.set()
        assert not list(tmp_path.glob("downloads/*/countries.json"))
        run(tmp_path, served, "ask_capitals", "--nolock")
    assert len(pd.read_parquet(tmp_path / "results/tiny/capitals/items.parquet")) == 4 * 2


def test_a_run_that_cannot_work_is_refused_before_any_job_with_every_cause(tmp_path, config):
    with world.serving(tmp_path) as url:
        config = changed(
            world.served(config, url, "capitals"),
            studies=["capitals", "translation"],
            device="cuda",
            models={"flan-t5-large": {"id": "tiny/missing"}},
            translation={"ted": True},
        )
        printed = run(tmp_path, config, succeeds=False, CUDA_VISIBLE_DEVICES="")
    for cause in (
        "model flan-t5-large: Cannot download tiny/missing",
        "data countries.json: Cannot reach",
        "tools: ΔTED needs",
        "GPUs: The largest job needs 1 GPU(s), and 0 are visible",
    ):
        assert cause in printed
    assert "Traceback" not in printed
    assert not (tmp_path / "results").exists()


def test_a_config_in_utf_16_gets_a_message(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text("seed: 1", encoding="utf-16")
    printed = run(tmp_path, {}, succeeds=False)
    assert "config/config.yaml is in UTF-16" in printed
    assert "Traceback" not in printed


def test_the_paper_preset_plans_both_papers_with_no_network(tmp_path):
    planned = jobs(run(tmp_path, {"preset": "paper"}, "-n"))
    assert planned["extract_ffn"] == planned["ablate_ffn"] == 3 * 16 * 2
    assert (planned["train_logic"], planned["decode_capitals"]) == (3, 3 * 2)
    assert (planned["fit_speech"], planned["fit_translation"]) == (3, 10)
    lenses = 2
    assert planned["decode_speech"] == 3 * 9 * lenses
    assert planned["decode_translation"] == planned["score_comet"] == 10 * 4 * lenses
    assert planned["score_ted"] == 6 * lenses


def test_the_workflow_passes_snakemakes_lint(tmp_path):
    assert "good condition" in run(tmp_path, {}, "--lint")
