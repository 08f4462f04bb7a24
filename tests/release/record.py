"""Write `tables.zip`: every kind of table in every format, as commit 2541ccb stored them.

It runs on a checkout of that commit, and never on today's code:

    git worktree add ../release 2541ccb
    PYTHONPATH=../release/src:../release/tests python tests/release/record.py

That checkout's own `record.py` says how `written.zip` was taken from commit 60da3f3.
"""

import os
import tempfile
import zipfile
from pathlib import Path

import tiny

import twinlens
from twinlens.cli import main

HERE = Path(__file__).parent.resolve()
PROMPTS = ['English: "dog" - Spanish: "', "=1+1, null"]
REFERENCES = ["perro", "007"]


def tables():
    """On the models in `written.zip`, which a test can then run again."""
    ffn = twinlens.ffn_lens("llama", PROMPTS, k=3, top=2)
    options = {"max_new_tokens": 3, "references": REFERENCES}
    decoded = twinlens.decoder_lens("t5", PROMPTS, **options)
    lens = twinlens.tune("t5", [f"sentence {n} is about {n**3} things" for n in range(12)])
    lens.save("lens.safetensors")
    clip = tiny.tone(0.2)
    return {
        "ffn_lens": ffn,
        "ffn_lens-contrast": twinlens.ffn_lens(
            "llama", PROMPTS, targets="x", contrast="y", reading="weighted", k=3, top=2
        ),
        "ffn_lens-t5": twinlens.ffn_lens("t5", PROMPTS, encoder_layer=1, k=3, top=2),
        "ffn_lens-joined": [ffn, twinlens.ffn_lens("t5", PROMPTS, k=3, top=2)],
        "logit_lens": twinlens.logit_lens("llama", PROMPTS, top=2),
        "ffn_chain": twinlens.ffn_chain("llama", PROMPTS, depth=1, edges=1, k=3, top=2),
        "ablate": twinlens.ablate("llama", PROMPTS, ffn),
        "decoder_lens": decoded,
        "decoder_lens-tuned": twinlens.decoder_lens("t5", PROMPTS, tuned=lens, **options),
        "decoder_lens-speech": twinlens.decoder_lens(
            tiny.whisper(), clip, language="fr", max_new_tokens=3
        ),
        "score": twinlens.score(decoded, REFERENCES, "cer"),
        "score-exit": twinlens.early_exit(decoded, REFERENCES),
        "emergence": twinlens.emergence(decoded),
    }


with tempfile.TemporaryDirectory() as work, zipfile.ZipFile(HERE / "written.zip") as written:
    os.chdir(work)
    written.extractall()
    Path("tables").mkdir()
    for name, table in tables().items():
        for suffix in ("parquet", "csv", "tsv", "json", "jsonl", "xlsx"):
            twinlens.save_table(table, f"tables/{name}.{suffix}")
    Path("in.csv").write_text("text,id,input\none two,007,mine\n")
    main(["ffn", "llama", "--input", "in.csv", "-k", "3", "--output", "tables/carried.csv"])
    with zipfile.ZipFile(HERE / "tables.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in [*sorted(Path("tables").iterdir()), Path("lens.safetensors")]:
            archive.write(path)
