"""One tiny run of the whole workflow, and what each change to it would rerun."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import world
from world import changed, jobs, run

import twinlens

REPORT = {"record_provenance", "build_report", "all"}


def after(study):
    return {f"summarise_{study}", f"draw_{study}"} | REPORT


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a run")
    config = world.tiny_config(folder) | {"save_states": True}
    with world.serving(config["mirror"]) as url:
        config = world.served(config, url, "muse", "wordnet", "flores", "proprandom35", "logic")
        run(folder, config, "fetch")
    run(folder, config)  # the server is gone
    return folder, config


def test_the_report_judges_every_claim(finished):
    results = finished[0] / "results/tiny"
    claims = pd.read_csv(results / "claims.csv").groupby("id")["verdict"].first()
    assert len(claims) == 17
    assert claims["D4"] == "does not hold"  # four steps of training
    assert claims["F3"] == "not run"
    page = (results / "report.html").read_text()
    assert page.count("<figcaption>") == len(list(results.glob("*/figures/*.png"))) > 20
    assert len(list(results.glob("*/figures/*.pdf"))) == page.count("<figcaption>")
    assert "AUROC is undefined: every answer is wrong" in page
    assert "off in this run" in page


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


FFN_ANALYSIS = {"label_stages", "ablate_ffn"} | after("ffn")
CHANGES = {
    "colours": (
        {"figures": {"palette": "deep"}},
        {f"draw_{study}" for study in ("ffn", "capitals", "logic", "translation", "speech")}
        | REPORT,
    ),
    "k": ({"ffn": {"k": 200}}, {"read_ffn"} | FFN_ANALYSIS),
    "thresholds": (
        {"ffn": {"min_votes": 2}, "speech": {"thresholds": {"right": 0.2}}},
        FFN_ANALYSIS | {"score_speech"} | after("speech"),
    ),
    "a metric": (
        {"translation": {"comet": True}},
        {"fetch_comet", "score_comet"} | after("translation"),
    ),
    "a model and a language": (
        {"ffn": {"models": ["gemma-3-12b", "qwen2.5-14b"]}, "speech": {"languages": ["es", "en"]}},
        {"fetch_model", "extract_ffn", "read_ffn", "sample_clips", "decode_speech", "score_speech"}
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
    assert jobs(run(finished[0], changed(finished[1], **change), "-n")) == dict.fromkeys(
        expected, 1
    )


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
        ("metrics/error_rate.py", "EDITED = True"),
        ("lenses/decoder/greedy.py", "# A comment."),
    ):
        (package / name).write_text(f"{(package / name).read_text()}\n{line}\n")
    assert jobs(run(*finished, "-n", PYTHONPATH=str(tmp_path))).keys() == {"score_speech"} | after(
        "speech"
    )


def test_snakemakes_own_report_has_captions(finished):
    run(*finished, "--report", "snakemake.html")
    assert "Each bar splits the countries" in (finished[0] / "snakemake.html").read_text()
