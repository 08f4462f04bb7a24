"""The `paper` preset's summaries, figures and report, on made-up tables of its real size.

The tables are the `quick` run's, with items and layers repeated. Their numbers mean nothing.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import timed
from twinlens.pipeline.plan import Plan
from twinlens.pipeline.resources import results_gb
from twinlens.tables.parquet import stored_metadata, write_table

QUICK = Path("results/quick").absolute()
CONFIG = {"preset": "paper", "device": "cpu", "allow_pickle": True}
LAYERS = {"llama-3.1-8b": 32, "qwen2.5-14b": 48, "gemma-3-12b": 48, "nllb-600m": 13}
LAYERS |= {"whisper-base": 7, "whisper-small": 13, "whisper-medium": 25}
WIDTHS = {"llama-3.1-8b": 4096, "qwen2.5-14b": 5120, "gemma-3-12b": 3840}
FORMULAS = {"validation": 200_000, "short": 200_000, "T1": 22_940, "T2": 1920, "T3": 2880}
FORMULAS |= {"T4": 180}
RIGHT_ANSWERS = 0.8  # in the FFN study, where only those are read in full
# A child of this process would start with this process's peak.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
RANDOM = np.random.default_rng(0)


def run(_sources, _device):
    if not (QUICK / "report.html").exists():
        print("Skipped, since it starts from the tables of `make run`.")
        return
    studies = Plan(CONFIG, Path.cwd()).studies
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results/paper")
        names = "ffn", "capitals", "logic", "translation", "speech"
        for name, make_up in zip(names, (_ffn, _capitals, _logic, _text, _speech), strict=True):
            make_up(studies[name], results / name)
            _measure(f"summarise_{name}", folder)
            _measure(f"draw_{name}", folder)
        provenance = json.loads((QUICK / "provenance.json").read_bytes())
        provenance["config"]["studies"] = names
        (results / "provenance.json").write_text(json.dumps(provenance))
        _measure("build_report", folder)

        stored = sum(file.stat().st_size for file in results.rglob("*.*")) / 1e9
        allowed = sum(results_gb(studies[name]) for name in names)
        print(f"The results take {stored:.1f} GB, and the doctor allows {allowed:.1f}")
        print(f"The report takes {(results / 'report.html').stat().st_size / 1e6:.0f} MB")


def _measure(rule, folder):
    """Run one job through Snakemake, and print its peak memory beside what it asks for."""
    command = [sys.executable, "-m", "snakemake", rule, "--allowed-rules", rule, "--cores", "1"]
    command += ["--snakefile", Path("workflow/Snakefile").absolute(), "--directory", folder]
    command += ["--config", *(f"{key}={value}" for key, value in CONFIG.items())]
    planned = subprocess.run([*command, "-n"], capture_output=True, text=True)
    asked = re.search(r"mem_mb=(\d+)", planned.stdout + planned.stderr)
    seconds, ran = timed(
        lambda: subprocess.run([sys.executable, "-c", PEAK, *command], capture_output=True)
    )
    assert ran.returncode == 0, ran.stderr.decode()
    request = f"of {int(asked[1]) / 1000:.0f} asked for" if asked else "where Snakemake runs"
    peak = int(ran.stdout.split()[-1]) / 1e6
    print(f"{rule}: {peak:.1f} GB {request}, in {seconds:.0f} s", flush=True)


def _ffn(study, folder):
    [template] = QUICK.glob("ffn/*/translation-es")
    judged, count = pd.read_parquet(template / "judged.parquet"), study.settings.items
    odds = np.where(judged["correct"], RIGHT_ANSWERS, 1 - RIGHT_ANSWERS)
    odds /= judged.groupby("correct")["item"].transform("size")
    picks = judged.sample(count, replace=True, weights=odds, random_state=0)
    uncompared = np.flatnonzero(picks["correct"])[study.settings.compared_items :]
    for model in study.settings.models:
        [first, *others] = [folder / model / name for own, name in study.pairs() if own == model]
        stretch = _stretch(pd.read_parquet(template / "lens.parquet"), LAYERS[model])
        for file in template.glob("*.parquet"):
            table = _grown(pd.read_parquet(file), picks["item"], stretch)
            if "control" in table:
                table = table[~table["item"].isin(uncompared)]
            if "source" in table:
                table["source"] += table["item"].astype(str)
            if "similarities" in table:
                table["similarities"] = [own[stretch] for own in table["similarities"]]
            if "residual" in table:
                table["residual"] = list(_bfloat16_noise(len(table), WIDTHS[model]))
            for name in table.columns.intersection(["units", "unit_contributions", "scores"]):
                table[name] = [_noise_like(own) for own in table[name]]  # or they would compress
            halves = table["item"] >= count // 2
            shards = {"1of2": table[~halves], "2of2": table[halves]}
            for shard, rows in shards.items() if "1of1" in file.name else [("", table)]:
                _write(rows, first / file.name.replace("1of1", shard), file)
        for other in others:
            other.mkdir()
            for file in first.iterdir():
                (other / file.name).symlink_to(file)
            judged = pd.read_parquet(first / "judged.parquet")
            (other / "judged.parquet").unlink()
            task = other.name.partition("-")[0]
            _write(judged.assign(task=task), other / "judged.parquet", first / "judged.parquet")


def _capitals(study, folder):
    [file] = QUICK.glob("capitals/*/scores.parquet")
    table = pd.read_parquet(file)
    table = _grown(table, table["item"].unique(), _stretch(table, 25))
    for model in study.settings.models:
        _write(table, folder / model / file.name, file, model=model)


def _logic(study, folder):
    template = QUICK / "logic/seed-0"
    tables = {name: pd.read_parquet(template / f"{name}.parquet") for name in ("scores", "noise")}
    items = tables["scores"].groupby("dataset")["item"].unique()
    picks = np.concatenate([np.resize(items[name], count) for name, count in FORMULAS.items()])
    tables["scores"] = _grown(tables["scores"], picks)
    tables["scores"]["formula"] = tables["scores"]["formula"].str.pad(70)  # about 35 symbols

    training = study.settings.training
    history = pd.read_parquet(template / "history.parquet").query("step == step.max()")
    history = _grown(history, _items(history, study.settings.checkpoint_evaluation))
    tables["history"] = pd.concat(history.assign(step=n + 1) for n in range(training.checkpoints))
    steps = training.epochs * study.settings.formulas // training.batch_size
    tables["curve"] = pd.DataFrame({"step": 1 + np.arange(steps), "loss": RANDOM.random(steps)})
    for seed in study.settings.seeds:
        for name, table in tables.items():
            file = f"{name}.parquet"
            _write(table.assign(seed=seed), folder / f"seed-{seed}" / file, template / file)


def _text(study, folder):
    [template] = QUICK.glob("translation/*/en-fr")
    file, fit = template / "scores.parquet", template / "fit.parquet"
    scores = pd.read_parquet(file)
    for model, dataset in study.pairs():
        picks = _items(scores, study.settings.sentences)
        table = _grown(scores, picks, _stretch(scores, LAYERS[model]))
        table["source_language"], table["target_language"] = dataset.split("-")
        extra = table[["item", "layer"]].assign(value=RANDOM.random(len(table)))
        tables = {"scores": table, "comet": extra.rename(columns={"value": "comet"})}
        tables["ted"] = extra.rename(columns={"value": "delta_ted"})
        names, own = {"model": model, "dataset": dataset}, folder / model / dataset
        _write(pd.read_parquet(fit), own / fit.name, fit, **names)
        for lens, place in (("raw", own), ("tuned", own / "tuned")):
            for name, rows in tables.items():
                _write(rows, place / f"{name}.parquet", file, lens=lens, **names)


def _speech(study, folder):
    [file] = QUICK.glob("speech/*/es/scores.parquet")
    [fit] = QUICK.glob("translation/*/en-fr/fit.parquet")
    scores = pd.read_parquet(file)
    for model, language in study.pairs():
        picks = _items(scores, study.settings.clips)
        table = _grown(scores, picks, _stretch(scores, LAYERS[model])).assign(language=language)
        table["input"] = table["path"] = language + table["item"].astype(str)
        names, own = {"model": model, "dataset": language}, folder / model / language
        _write(pd.read_parquet(fit), folder / model / fit.name, fit, model=model)
        for lens, place in (("raw", own), ("tuned", own / "tuned")):
            _write(table, place / file.name, file, lens=lens, **names)


def _items(table, count):
    return np.resize(table["item"].unique(), count)


def _stretch(table, layers):
    """For each of so many layers, the table's layer that stands for it."""
    return np.linspace(0, table["layer"].max(), layers).round().astype(int)


def _grown(table, picks, stretch=None):
    """The rows of those items and layers, each numbered anew."""
    for name, old in (("item", picks), ("layer", stretch)):
        if name in table and old is not None:
            numbers = pd.DataFrame({name: np.asarray(old), "new": range(len(old))})
            table = numbers.merge(table, on=name)
            table[name] = table.pop("new")
    if "top_layer" in table:
        table["top_layer"] = table["layer"].max()
    return table.sort_values("item", kind="stable", ignore_index=True)


def _bfloat16_noise(*shape):
    noise = RANDOM.standard_normal(shape, np.float32)
    return (noise.view(np.uint32) & 0xFFFF0000).view(np.float32)


def _noise_like(values):
    return (14_000 * RANDOM.random(len(values))).astype(values.dtype)


def _write(table, path, template, **job):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_table(table, path, stored_metadata(template) | {"job": job})
