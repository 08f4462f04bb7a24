"""Peak memory and time, each measured in a process of its own."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from benchmarks.measure import compare, timed
from benchmarks.workloads import clips, five_shot_prompts, sentences
from twinlens import ablate, decoder_lens, describe_units, ffn_lens, load, logit_lens, trace, tune
from twinlens.lm.model import language_model
from twinlens.studies.ffn.extraction import extract
from twinlens.tables.parquet import table_writer

DECODER_ONLY = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
BUDGET_GB = 0.25  # small, so that the smaller job already fills a batch


def run(sources, device):
    cases = [(work, five_shot_prompts, 48) for work in (_extract, _erase_and_ablate, _logit_lens)]
    cases += [(_describe, five_shot_prompts, 48), (_translate, sentences, 8)]
    for work, inputs, count in [*cases, (_tune, sentences, 160)]:
        small, large = (_alone(work, inputs(sources, n), device) for n in (count, 10 * count))
        print(
            f"{work.__doc__}, {count} then {10 * count} items: "
            f"{small[0]:.1f} then {large[0]:.1f} s ({large[0] / small[0]:.1f}x), "
            f"{small[1]:.2f} then {large[1]:.2f} GB ({large[1] / small[1]:.2f}x)"
        )


def largest_whisper(sources, device):
    seconds, peak = _alone(_transcribe, clips(sources, 1), device)
    print(f"{_transcribe.__doc__}: {seconds:.0f} s, {peak:.2f} GB")


def long_inputs(sources, device):
    seconds, peak = _alone(_trace, " ".join(sentences(sources, 60)), device)
    print(f"{_trace.__doc__}: {seconds:.0f} s, {peak:.2f} GB")


def mixed_lengths(sources, device):
    model = load(GPT2, device)
    long = _first_tokens(model, " ".join(sentences(sources, 60)), 1000)
    for count in (15, 150):
        short = [f"Sentence number {number} is about" for number in range(count)]

        def together(short=short):
            ffn_lens(model, [*short, long])

        def apart(short=short):
            ffn_lens(model, short), ffn_lens(model, long)

        print(f"{count} short prompts and one of 1,000 tokens")
        compare(apart, {"in one call": (together, 1)})


def ablations(_sources, device):
    model, seconds = load(GPT2, device), []
    for count in (50, 500):
        prompts = [f"Sentence number {number} is about" for number in range(count)]
        rows = ffn_lens(model, prompts, targets=range(1000, 1000 + count)).query("layer == 9")
        seconds.append(timed(partial(ablate, model, prompts, rows))[0])
    print(f"50, 500 items: {seconds[0]:.1f}, {seconds[1]:.1f} s ({seconds[1] / seconds[0]:.1f}x)")


def _first_tokens(model, text, count):
    ids = model.tokenizer(text, verbose=False)["input_ids"]
    assert len(ids) >= count
    return model.tokenizer.decode(ids[:count])


def _trace(text, device):
    """A trace of 1,000 tokens on GPT-2, with no options"""
    model = load(GPT2, device)
    trace(model, _first_tokens(model, text, 1000))


def _describe(texts, device):
    """Describing 30 units"""
    units = [(layer, 7) for layer in range(30)]
    describe_units(DECODER_ONLY, units, texts, memory_gb=BUDGET_GB, device=device)


def _extract(prompts, device):
    """FFN extraction on SmolLM2-135M"""
    items = pd.DataFrame({"prompt": prompts}).reset_index(names="item")
    with (
        language_model(DECODER_ONLY, device=device, memory_gb=BUDGET_GB) as lm,
        tempfile.TemporaryDirectory() as folder,
        table_writer(Path(folder, "layers.parquet"), {}) as append,
    ):
        for _, layers in extract(lm, items, 256, 2):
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
