"""Runs that are killed, refused or sharded differently."""

import os
import re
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

from twinlens.pipeline.damage import damage_among
from twinlens.tables.storing import read_metadata


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return world.tiny_config(tmp_path_factory.mktemp("world"))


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


def test_a_killed_run_repeats_only_the_shard_in_flight_and_shards_change_nothing(tmp_path, config):
    config = changed(config, studies=["capitals"])
    sharded = changed(config, run="sharded", capitals={"shards": 2})
    done = tmp_path / "results/sharded/benchmarks/decode_capitals"
    started = tmp_path / "results/sharded/logs/decode_capitals"
    process = world.launch(tmp_path, sharded, "summarise_capitals", "--cores", "1")
    kill_when(process, lambda: len(list(started.glob("*"))) == 2 and any(done.glob("*")))
    assert jobs(run(tmp_path, sharded, "summarise_capitals", "--nolock"))["decode_capitals"] == 1

    run(tmp_path, config, "summarise_capitals", "--nolock")
    results = tmp_path / "results"
    world.assert_same_tables(results / "tiny", results / "sharded")
    world.assert_same_tables(results / "tiny", results / "sharded", "capitals/*/scores.parquet")


def test_a_run_killed_after_a_jobs_first_output_goes_on_and_damage_is_named(tmp_path, config):
    config, target = changed(config, studies=["capitals"]), "summarise_capitals"
    results = tmp_path / "results/tiny"
    shard = results / "capitals/flan-t5-large/outputs-1of1.parquet"
    kill_when(world.launch(tmp_path, config, target, "--cores", "1"), shard.exists)
    run(tmp_path, config, "--unlock")
    assert jobs(run(tmp_path, config, target))["decode_capitals"] == 1
    whole = pd.read_parquet(shard)

    shard.write_bytes(shard.read_bytes()[:100])
    printed = run(tmp_path, config, target, "--forcerun", "score_capitals", succeeds=False)
    assert "Traceback" not in printed
    subprocess.run(re.search("`(rm .*?)`", printed)[1], shell=True, cwd=tmp_path, check=True)
    run(tmp_path, config, target)
    pd.testing.assert_frame_equal(pd.read_parquet(shard), whole)


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_changed_setting_outlasts_a_job_that_fails_or_is_interrupted(
    tmp_path, config, interrupted
):
    config, target = changed(config, studies=["capitals"]), "summarise_capitals"
    shard = tmp_path / "results/tiny/capitals/flan-t5-large/outputs-1of1.parquet"
    run(tmp_path, config, target)
    shorter = changed(config, capitals={"max_new_tokens": 1})
    if interrupted:
        process = world.launch(tmp_path, shorter, target, "--cores", "1")
        kill_when(process, lambda: is_running(tmp_path, "decode_capitals"), signal.SIGINT)
    else:
        run(
            tmp_path,
            changed(shorter, device="cuda"),
            target,
            succeeds=False,
            CUDA_VISIBLE_DEVICES="",
        )
    assert not shard.exists()
    assert jobs(run(tmp_path, shorter, target)).keys() >= {"decode_capitals", target}
    assert read_metadata(shard)["settings"]["decoding"]["max_new_tokens"] == 1
    summarised = pd.read_parquet(shard.parents[1] / "examples.parquet")
    assert set(summarised["output"]) <= set(pd.read_parquet(shard)["output"])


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
    stalled, killed = threading.Event(), threading.Event()

    class StallsOnce(world.QuietHandler):
        def copyfile(self, source, destination):
            if stalled.is_set():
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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ffn": {"shard": 2}}, "ffn: Unknown key 'shard'. Did you mean 'shards'"),
        ({"ffn": {"translation": ["ko"]}}, "has no en-ko.txt"),
        ({"translation": {"comet": True}}, "COMET needs its own environment"),
        ({"translation": {"ted": True}}, "ΔTED needs"),
    ],
)
def test_a_fault_stops_the_run_before_any_job(tmp_path, config, change, message):
    output = run(tmp_path, changed(config, **change), succeeds=False)
    assert message in output
    assert "Traceback" not in output
    assert not list(tmp_path.glob("results/**/*.parquet"))


def test_a_job_that_asks_for_a_gpu_and_sees_none_fails(tmp_path, config):
    output = run(
        tmp_path,
        changed(config, device="cuda"),
        "capitals",
        succeeds=False,
        CUDA_VISIBLE_DEVICES="",
    )
    assert "twinlens: This job needs 1 GPU(s), and 0 are visible" in output
    assert "Traceback" not in output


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
