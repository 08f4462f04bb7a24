import shutil

import pandas as pd
import pytest
import soundfile
import tiny

from twinlens import decoder_lens, ffn_lens, read_metadata
from twinlens.cli import main

PROMPTS = ['English: "null" - Spanish: "', "[bold]two[/bold] \x1b[31m"]


def test_the_table_shows_text_as_text(llama, capsys):
    main(["ffn", llama, PROMPTS[0], "-k", "3", PROMPTS[1]])
    printed = capsys.readouterr().out
    assert r"[bold]two[/bold] \x1b[31m" in printed
    assert "\x1b" not in printed
    assert all(
        f"{value:+.2f}" in printed for value in ffn_lens(llama, PROMPTS, k=3)["contribution"]
    )


def test_the_table_names_its_target(llama, capsys):
    main(["ffn", llama, "one two ", "--target", "x"])
    assert "Target: x" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["in.txt", "in.csv", "in.tsv", "in.jsonl", "in.parquet"])
def test_every_input_format(llama, tmp_path, name):
    table, path = pd.DataFrame({"Text": PROMPTS}), tmp_path / name
    {
        ".txt": lambda: path.write_text("\r\n\r\n".join(PROMPTS), encoding="utf-8-sig"),
        ".csv": lambda: table.to_csv(path),
        ".tsv": lambda: table.to_csv(path, sep="\t", index=False),
        ".jsonl": lambda: table.to_json(path, orient="records", lines=True),
        ".parquet": lambda: table.to_parquet(path),
    }[path.suffix]()
    main(["ffn", llama, "--input", str(path), "--output", str(tmp_path / "new/out.parquet")])
    found = pd.read_parquet(tmp_path / "new/out.parquet")
    assert found["contribution"].tolist() == ffn_lens(llama, PROMPTS)["contribution"].tolist()
    assert read_metadata(tmp_path / "new/out.parquet")["model"] == llama


def test_clips_are_found_beside_their_manifest(tmp_path):
    pair = tiny.whisper()
    soundfile.write(tmp_path / "a.wav", tiny.tone(1), 16_000)
    (tmp_path / "clips.csv").write_text("path,text,language\na.wav,some transcript,fr\n")
    options = ["--layers", "0,2", "--max-new-tokens", "4", "--output", str(tmp_path / "out.jsonl")]
    main(
        [
            "decoder",
            tiny.save(pair, tmp_path / "model"),
            "--input",
            str(tmp_path / "clips.csv"),
            *options,
        ]
    )
    expected = decoder_lens(
        pair, tmp_path / "a.wav", language="fr", layers=[0, 2], max_new_tokens=4
    )
    found = pd.read_json(tmp_path / "out.jsonl", lines=True, dtype=False)
    assert found[["input", "output"]].to_dict() == expected[["input", "output"]].to_dict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give inputs"),
        (["--input", "missing.txt"], "Cannot read missing.txt"),
        (["a", "--output", "out.doc"], "Use one of .csv"),
        (["a", "--top", "0"], "top must be above zero"),
    ],
)
def test_a_fault_is_one_message(llama, arguments, message):
    with pytest.raises(SystemExit, match=f"^twinlens: .*{message}"):
        main(["ffn", llama, *arguments])


def test_damaged_weights_are_one_message(llama, tmp_path):
    copy = shutil.copytree(llama, tmp_path / "copy")
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:999])
    with pytest.raises(SystemExit, match="Cannot load"):
        main(["ffn", str(copy), "a"])
