"""Files as people save them, and files as twinlens writes them."""

import io
import tarfile

import numpy as np
import pandas as pd
import pytest
import soundfile
import tiny

from twinlens import TwinlensError
from twinlens.datasets.archives import member
from twinlens.datasets.muse import read_muse
from twinlens.datasets.speech import read_common_voice, read_hub_copy
from twinlens.files import atomic
from twinlens.studies.speech.items import sample_clips
from twinlens.tables.audio import check_clip, load_clip
from twinlens.tables.parquet import write_table
from twinlens.tables.reading import read_columns
from twinlens.tables.storing import export, read_metadata, read_table

EXPECTED = [["null", "NA"], ['say "hi", then', "año"]]
SAVED = {
    "clean.csv": 'source,answer\nnull,NA\n"say ""hi"", then",año\n',
    "excel.csv": '\ufeffSource;ANSWER \r\nnull;NA\r\n;\r\n"say ""hi"", then";año\r\n\r\n',
    "titled.csv": 'My words,,\n\nanswer,notes,source\nNA,x,null\naño,,"say ""hi"", then"',
    "typed.csv": 'answer, source\nNA, null\naño, "say ""hi"", then"\n',
    "corpus.tsv": 'source\tanswer\nnull\tNA\nsay "hi", then\taño\n',
    "excel.txt": 'source\tanswer\nnull\tNA\n"say ""hi"", then"\taño\n',
    "lines.jsonl": '{"source": "null", "answer": "NA"}\n\n'
    '{"Source": "say \\"hi\\", then", "answer": "año"}',
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_table(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name].encode())
    assert (
        read_columns(tmp_path / name, ["source", "answer"])[["source", "answer"]]
        .to_numpy()
        .tolist()
        == EXPECTED
    )


def test_a_lone_quote_swallows_no_row(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tnote\n"open\tx\nnext\ty\n')
    assert read_columns(tmp_path / "a.tsv", ["text"])["text"].tolist() == ['"open', "next"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"word,answer\na,b", "needs the columns 'source', and 'answer', and has 'word'"),
        (b"source,answer\na,b\nc,", "line 3, has no 'answer'"),
        (b"source,answer\na,b,c", "line 2, has more cells"),
        (b'source,answer\n"a,b\nc,d', "stray quotation mark"),
        (b"source,answer\n", "has no rows"),
        ("source,answer\nañ,b".encode("cp1252"), "not UTF-8"),
        ("source,answer\na,b".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(TwinlensError, match=message):
        read_columns(tmp_path / "a.csv", ["source", "answer"])


def test_muse_words_stay_words(tmp_path):
    (tmp_path / "en-es.txt").write_text("null nulo\r\nnan\tla abuela\n\n")
    assert read_muse(tmp_path / "en-es.txt").to_numpy().tolist() == [
        ["null", "nulo"],
        ["nan", "la abuela"],
    ]


@pytest.mark.parametrize(
    ("suffix", "rate"), [("wav", 44_100), ("flac", 8000), ("mp3", 48_000), ("ogg", 32_000)]
)
def test_audio_is_resampled_and_mixed_down(tmp_path, suffix, rate):
    left = tiny.tone(1, rate=rate)
    soundfile.write(tmp_path / f"a.{suffix}", np.stack([left, 0 * left], 1), rate)
    samples = load_clip(tmp_path / f"a.{suffix}", "a")
    assert len(samples) == 16_000
    assert np.abs(np.fft.rfft(samples)).argmax() == 440
    assert samples.std() == pytest.approx(left.std() / 2, rel=0.05)


def test_integer_samples_and_bad_clips(tmp_path):
    assert load_clip(np.full(100, 2**14, np.int16), "a") == pytest.approx(0.5)
    assert load_clip(np.full(100, 192, np.uint8), "a") == pytest.approx(0.5)
    (tmp_path / "a.wav").write_text("no sound")
    for clip, message in (
        (tmp_path / "a.wav", "Cannot read"),
        (tmp_path / "b.wav", "no audio file"),
        (np.zeros(0), "no sound"),
        ("say " * 999, "no audio file"),
        (np.full(9, np.nan), "NaN"),
        (np.arange(9), "holds int64"),
        (np.zeros((800, 80)), r"the shape \(800, 80\)"),
    ):
        with pytest.raises(TwinlensError, match=message):
            check_clip(clip, "a")


def test_a_common_voice_folder(tmp_path):
    (tmp_path / "validated.tsv").write_text(
        'id\tpath\tsentence\n1\ta.mp3\t"Dit ""non"""\n2\tb.mp3\t"nul\n3\tc.mp3\tx\n'
    )
    (tmp_path / "t.tsv").write_text(
        "path\ttranslation\tsplit\na.mp3\tNone\ttest\nb.mp3\tnull\ttest\nc.mp3\ty\tdev\n"
    )
    with tarfile.open(tmp_path / "t.tsv.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "t.tsv", "t.tsv")
    for text in ("t.tsv", "t.tsv.tar.gz"):
        rows = read_common_voice(tmp_path / "validated.tsv", tmp_path / text, "test")
        assert rows.to_numpy().tolist() == [
            ['Dit "non"', "None", str(tmp_path / "clips/a.mp3")],
            ['"nul', "null", str(tmp_path / "clips/b.mp3")],
        ]


def test_the_hubs_layout_is_read_a_row_group_at_a_time(tmp_path):
    soundfile.write(tmp_path / "a.mp3", tiny.tone(0.2), 32_000)
    audio = [{"bytes": (tmp_path / "a.mp3").read_bytes(), "path": f"{n}.mp3"} for n in range(40)]
    (tmp_path / "en_de").mkdir()
    rows = pd.DataFrame({"audio": audio, "sentence": "a cat", "translation": "eine Katze"})
    rows.to_parquet(tmp_path / "en_de/test-00000-of-00001.parquet", row_group_size=4)
    first, again, other = (
        read_hub_copy(str(tmp_path), "en", "test", 6, seed) for seed in (0, 0, 1)
    )
    assert len(first) == 7
    assert first["path"].tolist() == again["path"].tolist() != other["path"].tolist()
    assert sample_clips(first, "en", 6, 0)[0]["translation"].tolist() == ["a cat"] * 6


def test_an_archive_writes_nothing(tmp_path):
    (tmp_path / "inner").mkdir()
    with tarfile.open(tmp_path / "inner/a.tar.gz", "w:gz") as archive:
        entry = tarfile.TarInfo("../eng.devtest")
        entry.size = 2
        archive.addfile(entry, io.BytesIO(b"hi"))
    assert member(tmp_path / "inner/a.tar.gz", "eng.devtest") == "hi"
    assert [path.name for path in tmp_path.rglob("*")] == ["inner", "a.tar.gz"]


def test_a_full_disk_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(TwinlensError, match="No space left"), atomic(tmp_path / "a.txt") as scratch:
        scratch.symlink_to("/dev/full")
        scratch.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_spreadsheets_get_text_and_parquet_gets_it_unchanged(tmp_path):
    frame = pd.DataFrame(
        {"output": ["=1+1", "- a", "None"], "value": -1, "tokens": [["=", "é"]] * 3}
    )
    for name in ("a.csv", "a.parquet"):
        export(frame, tmp_path / name, {"model": "m"})
    cells = pd.read_csv(tmp_path / "a.csv", na_filter=False)
    assert cells["output"].tolist() == ["'=1+1", "'- a", "None"]
    assert cells.loc[0, ["value", "tokens"]].tolist() == [-1, '["=", "é"]']
    assert read_table(tmp_path / "a.parquet")["output"].tolist() == frame["output"].tolist()
    assert read_metadata(tmp_path / "a.parquet") == {"format": 1, "model": "m"}


def test_an_empty_shard_changes_no_type(tmp_path):
    write_table(pd.DataFrame(), tmp_path / "1.parquet", {})
    write_table(pd.DataFrame({"item": [1], "right": [True]}), tmp_path / "2.parquet", {})
    assert read_table(sorted(tmp_path.iterdir())).dtypes.tolist() == [np.int64, bool]
