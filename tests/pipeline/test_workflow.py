"""One tiny run of the whole workflow, and what each change to it would rerun."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import world
from world import changed, jobs, run

import twinlens
from twinlens.pipeline.gpus import hardware

REPORT = {"record_provenance", "build_report", "all"}


def after(study):
    return {f"summarise_{study}", f"draw_{study}"} | REPORT


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a run")
    config = world.tiny_config(folder) | {"save_states": True}
    config["models"] |= world.on_the_hub(config, folder / "hub")["models"]
    config["models"]["whisper-base"]["id"] = str(folder / "tiny models/whisper-base")
    with world.hub(folder / "hub") as (network, requests):
        with world.serving(config["mirror"]) as url:
            config = world.served(config, url, "muse", "wordnet", "flores", "proprandom35", "logic")
            run(folder, config, "fetch", **network)
        fetched = len(requests)
        printed = run(folder, config, **network)  # the datasets' server is gone
    (folder / "seen.json").write_text(json.dumps([fetched, requests[fetched:], printed]))
    return folder, config


def test_no_job_after_fetch_asks_for_the_network(finished):
    fetched, later, _ = json.loads((finished[0] / "seen.json").read_text())
    assert fetched > 0
    assert later == []


def test_the_run_ends_with_a_verdict_on_every_claim(finished):
    results = finished[0] / "results/tiny"
    claims = pd.read_csv(results / "claims.csv").groupby("id").first()
    assert len(claims) == 17
    assert claims.loc["D1", "reason"] == "it rests on 2 items, fewer than 10"
    assert claims.loc["D7", "verdict"] == "not run"
    tally, path = json.loads((finished[0] / "seen.json").read_text())[2].splitlines()[-2:]
    assert (tally[:12], path) == ("Of 17 claims", f"Report: {results / 'report.html'}")
    page = (results / "report.html").read_text()
    pictures = list(results.glob("*/figures/*.png"))
    assert len(list(results.glob("*/figures/*.pdf"))) == len(pictures) > 20
    assert "no direction goes into a low-resource language" in page


@pytest.mark.parametrize(
    ("study", "dataset", "column", "curve"),
    [
        ("translation", "en-fr", "source", "nllb-600m/en-fr"),
        ("speech", "es", "path", "whisper-base/es"),
    ],
)
def test_a_tuned_lens_is_fitted_on_other_items_and_keeps_the_top(
    finished, study, dataset, column, curve
):
    folder = finished[0] / "results/tiny" / study
    tested, fit = (
        pd.read_parquet(folder / f"{own}/{dataset}.parquet") for own in ("items", "fit_items")
    )
    assert len(fit) > 0
    assert not set(fit[column]) & set(tested[column])
    raw, tuned = (
        pd.read_parquet(folder / curve / f"{own}scores.parquet") for own in ("", "tuned/")
    )
    same = raw["output"] == tuned["output"]
    assert same[raw["layer"] == raw["layer"].max()].all()
    assert not same.all()
    assert set(pd.read_parquet(folder / "tables/claims.parquet")["lens"]) == {"raw", "tuned"}


def test_tables_and_provenance_say_how_they_were_made(finished):
    results, config = finished[0] / "results/tiny", finished[1]
    about = twinlens.read_metadata(results / "capitals/flan-t5-large/outputs-1of1.parquet")
    assert (about["format"], about["model"]) == (1, config["models"]["flan-t5-large"]["id"])
    assert about["settings"]["decoding"]["max_new_tokens"] == 4
    record = json.loads((results / "provenance.json").read_text())
    assert record["config"]["ffn"]["keys"] == "raw"
    assert record["models"]["flan-t5-large"]["revision"] == about["revision"]
    assert len(record["data"]["capitals/countries.json"]) == 64
    assert "torch" in record["packages"]
    assert record["hardware"] == hardware()
    assert "Flores-101" in [dataset["name"] for dataset in record["datasets"]]


def test_saved_states_keep_their_items_numbers(finished):
    folder = finished[0] / "results/tiny/translation"
    states = pd.read_parquet(folder / "nllb-600m/en-fr/states-1of1.parquet")
    assert set(states["item"]) == set(pd.read_parquet(folder / "items/en-fr.parquet")["item"])


def test_every_output_column_is_documented(finished):
    manual = (world.ROOT / "docs/outputs.md").read_text()
    tables = (finished[0] / "results/tiny").rglob("*.parquet")
    assert {
        column for path in tables for column in pd.read_parquet(path) if f"`{column}`" not in manual
    } == set()


def test_a_second_run_does_nothing(finished):
    assert "Nothing to be done" in run(*finished, "-n")


FFN_ANALYSIS = {"label_stages", "ablate_ffn", "label_readings"} | after("ffn")
CHANGES = {
    "colours": (
        {"figures": {"palette": "deep"}},
        {f"draw_{study}" for study in ("ffn", "capitals", "logic", "translation", "speech")}
        | REPORT,
    ),
    "k": ({"ffn": {"k": 200}}, {"read_ffn", "compare_readings"} | FFN_ANALYSIS),
    "thresholds": (
        {"ffn": {"min_votes": 2}, "speech": {"thresholds": {"right": 0.2}}},
        FFN_ANALYSIS | {"score_speech"} | after("speech"),
    ),
    "a metric": (
        {"translation": {"comet": True}},
        {"fetch_comet", "score_comet", "join_comet"} | after("translation"),
    ),
    "a model and a language": (
        {"ffn": {"models": ["gemma-3-12b", "qwen2.5-14b"]}, "speech": {"languages": ["es", "en"]}},
        {"fetch_model", "extract_ffn", "read_ffn", "sample_clips", "decode_speech", "score_speech"}
        | {"sample_fit_clips", "fit_speech", "compare_readings"}
        | FFN_ANALYSIS
        | after("speech"),
    ),
    "evaluation": (
        {"logic": {"evaluation": 10}, "threads": 2, "memory_gb": 3},
        {"sample_formulas", "decode_logic", "score_logic"} | after("logic"),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_setting_reruns_its_stage_and_what_follows(finished, name):
    change, expected = CHANGES[name]
    assert jobs(run(finished[0], changed(finished[1], **change), "-n")).keys() == expected


def test_a_new_model_or_dataset_reruns_its_study(finished):
    folder, config = finished
    other = shutil.copytree(config["models"]["whisper-base"]["id"], folder / "other whisper")
    countries = folder / "countries.json"
    countries.write_text(
        Path(config["mirror"], "capitals/countries.json").read_text().replace("Lima", "Cusco")
    )
    config = changed(
        config,
        models={"whisper-base": {"id": str(other)}},
        datasets={"capitals": {"source": str(countries)}},
    )
    expected = {
        "fetch_model",
        "fit_speech",
        "decode_speech",
        "score_speech",
        "ask_capitals",
        "decode_capitals",
        "score_capitals",
    }
    assert jobs(run(folder, config, "-n")).keys() == expected | after("speech") | after("capitals")


def test_library_code_reruns_only_the_stages_that_use_it(finished, tmp_path):
    """The same package elsewhere, with one metric edited and a comment added to a lens."""
    package = shutil.copytree(Path(twinlens.__file__).parent, tmp_path / "twinlens")
    (package / "_bundle").symlink_to(world.ROOT)
    for name, line in (
        ("metrics/overlap.py", "def error_rate_name(language):\n    return 'edited'"),
        ("decoder/search.py", "# A comment."),
    ):
        (package / name).write_text(f"{(package / name).read_text()}\n{line}\n")
    assert jobs(run(*finished, "-n", PYTHONPATH=str(tmp_path))).keys() == {"score_speech"} | after(
        "speech"
    )


def test_snakemakes_own_report_has_captions(finished):
    run(*finished, "--report", "snakemake.html")
    assert "Each bar splits the countries" in (finished[0] / "snakemake.html").read_text()
