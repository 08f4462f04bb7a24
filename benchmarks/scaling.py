"""Peak memory and time, each measured in a process of its own."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import torch
from twinlens.lm.families import family_of
from twinlens.models.loading import Placement, opened

from benchmarks.measure import timed
from benchmarks.workloads import clips, five_shot_prompts, sentences
from twinlens import ablate, decoder_lens, ffn_lens, load, logit_lens, tune
from twinlens.studies.ffn.extraction import extract
from twinlens.tables.storing import table_writer

DECODER_ONLY = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUDGET_GB = 0.25  # small, so that the smaller job already fills a batch


def run(sources, device):
    cases = [(work, five_shot_prompts, 48) for work in (_extract, _erase_and_ablate, _logit_lens)]
    for work, inputs, count in [*cases, (_translate, sentences, 8), (_tune, sentences, 160)]:
        small, large = (_alone(work, inputs(sources, n), device) for n in (count, 10 * count))
        print(
            f"{work.__doc__}, {count} then {10 * count} items: "
            f"{small[0]:.1f} then {large[0]:.1f} s ({large[0] / small[0]:.1f}x), "
            f"{small[1]:.2f} then {large[1]:.2f} GB ({large[1] / small[1]:.2f}x)"
        )


def largest_whisper(sources, device):
    seconds, peak = _alone(_transcribe, clips(sources, 1), device)
    print(f"{_transcribe.__doc__}: {seconds:.0f} s, {peak:.2f} GB")


def _extract(prompts, device):
    """FFN extraction on SmolLM2-135M"""
    items = pd.DataFrame({"prompt": prompts}).reset_index(names="item")
    with (
        opened(DECODER_ONLY, family_of, Placement(device)) as pair,
        tempfile.TemporaryDirectory() as folder,
        table_writer(Path(folder, "layers.parquet"), {}) as append,
    ):
        for _, layers in extract(*pair, items, 256, 2, BUDGET_GB):
            append(layers)


def _erase_and_ablate(prompts, device):
    """Erasure, then ablation"""
    pair = load(DECODER_ONLY, device)
    table = ffn_lens(pair, prompts, reading="erasure", memory_gb=BUDGET_GB)
    ablate(pair, prompts, table[table["layer"] == 20], memory_gb=BUDGET_GB)


def _logit_lens(prompts, device):
    """Logit lens"""
    logit_lens(DECODER_ONLY, prompts, memory_gb=BUDGET_GB, device=device)


def _tune(texts, device):
    """Tuning flan-t5-small"""
    distinct = [f"{number}. {text}" for number, text in enumerate(texts)]
    tune("google/flan-t5-small", distinct, memory_gb=BUDGET_GB, device=device)


def _translate(texts, device):
    """DecoderLens on flan-t5-small, with sub-layers and references"""
    distinct = [f"{number}. {text}" for number, text in enumerate(texts)]
    options = {"sublayers": True, "references": ["Merci."] * len(texts), "max_new_tokens": 12}
    decoder_lens("google/flan-t5-small", distinct, memory_gb=BUDGET_GB, device=device, **options)


def _transcribe(audio, device):
    """whisper-medium on all 25 layers"""
    decoder_lens("openai/whisper-medium", audio, max_new_tokens=8, device=device)


def _alone(work, inputs, device):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, inputs, device, torch.get_num_threads()).result()


def _measured(work, inputs, device, threads):
    torch.set_num_threads(threads)
    seconds, _ = timed(lambda: work(inputs, device))
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    return seconds, int(peak.split()[1]) * 1024 / 1e9
