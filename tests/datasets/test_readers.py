"""What the datasets' readers choose, and what they leave out."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import soundfile
import tiny
import world

from twinlens import TwinlensError, TwinlensWarning
from twinlens.datasets import flores, speech
from twinlens.datasets.generated_formulas import random_formulas
from twinlens.datasets.lexicon import load_lexicon
from twinlens.datasets.propositions import read_short_tests
from twinlens.ffn.stages import Lexicon

FLORES_101 = """
afr amh ara asm ast azj bel ben bos bul cat ceb ces ckb cym dan deu ell eng est fas fin fra ful gle
glg guj hau heb hin hrv hun hye ibo ind isl ita jav jpn kam kan kat kaz kea khm kir kor lao lav lin
lit ltz lug luo mal mar mkd mlt mon mri msa mya nld nob npi nso nya oci orm ory pan pol por pus ron
rus slk slv sna snd som spa srp swe swh tam tel tgk tgl tha tur ukr umb urd uzb vie wol xho yor
zho_simpl zho_trad zul
"""


def mp3(seconds=0.2):
    sound = io.BytesIO()
    soundfile.write(sound, tiny.tone(seconds), 16_000, format="MP3")
    return sound.getvalue()


def test_every_flores_language_finds_its_file():
    names = {name: name for name in FLORES_101.split()}
    names |= {"az": "azj", "Azerbaijani": "azj", "pbt_Arab": "pus", "zh-HK": "zho_trad"}
    assert {spelling: flores.file_name(spelling) for spelling in names} == {
        spelling: f"{name}.devtest" for spelling, name in names.items()
    }


@pytest.fixture(scope="module")
def hub_copy(tmp_path_factory):
    """60 speakers with 10 clips each, in order, and 3 speakers to a row group."""
    folder, sound = tmp_path_factory.mktemp("hub"), mp3()
    speakers = [f"speaker{clip // 10}" for clip in range(600)]
    audio = [{"bytes": sound, "path": f"{clip}.mp3"} for clip in range(600)]
    rows = {"client_id": speakers, "audio": audio, "sentence": speakers, "translation": "x"}
    (folder / "fr_en").mkdir()
    pd.DataFrame(rows).to_parquet(folder / "fr_en/test-00000-of-00001.parquet", row_group_size=30)
    return folder


def test_the_hubs_sample_has_as_many_speakers_as_clips(hub_copy):
    clips = speech.read_hub_copy(str(hub_copy), "fr", "test", 40, 0)
    assert len(clips) == clips["sentence"].nunique() == 42


@pytest.mark.parametrize(("count", "groups", "clips"), [(20, 4, 21), (200, 7, 210), (999, 20, 600)])
def test_only_some_row_groups_are_fetched(hub_copy, monkeypatch, count, groups, clips):
    fetched, read = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(speech, "FETCHED_ROWS", 120)
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *a: fetched.append(a) or read(*a))
    assert speech.read_hub_copy(str(hub_copy), "fr", "test", count, 0)["path"].nunique() == clips
    assert len(fetched) == groups


class Hub(world.QuietHandler):
    """As much of the hub as its file system asks for. The dataset `owner/cut` fails halfway."""

    NAME = "fr_en/test-00000-of-00001.parquet"

    def do_GET(self):
        content = Path(self.directory, self.NAME).read_bytes()
        entries = [{"type": "directory", "path": "fr_en", "oid": "0"}]
        if "fr_en" in self.path or "recursive=true" in self.path.lower():
            entries = [{"type": "file", "path": self.NAME, "size": len(content), "oid": "1"}]
        if "/resolve/" not in self.path:
            self.answer(
                200, json.dumps(entries if "/tree/" in self.path else {"id": "a/b"}).encode()
            )
        elif "/cut/" in self.path:
            self.answer(403, b"")
        else:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.answer(206, content[first : last + 1])

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_clips_come_through_the_hubs_client_and_its_faults_are_messages(hub_copy, tmp_path):
    program = (
        "from twinlens.datasets.speech import TwinlensError, read_hub_copy\n"
        "for name in 'whole', 'cut':\n"
        "    try: print(len(read_hub_copy(f'hf://datasets/owner/{name}', 'fr', 'test', 20, 0)))\n"
        "    except TwinlensError as error: print(error)"
    )
    with world.serving(hub_copy, Hub) as url:
        hub = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | hub)
    assert printed.decode().startswith("21\nCannot read hf://datasets/owner/cut")


def test_an_empty_or_long_clip_is_left_out_and_named():
    audio = [b"", mp3(), mp3()[:40], mp3(31), mp3(), b""]
    clips = pd.DataFrame({"audio": audio, "path": list("abcdef")})
    with pytest.warns(TwinlensWarning, match=r"Left out 3 .* clip\(s\): a, c, d\."):
        kept, left_out = speech.first_audible(clips, 2)
    assert (kept["path"].tolist(), left_out) == (["b", "e"], ["a", "c", "d"])
    with pytest.raises(TwinlensError, match="Cannot read a"):
        speech.first_audible(clips.head(1), 1)


def test_a_wrong_language_in_a_manifest_is_named_with_its_line(tmp_path):
    (tmp_path / "a.csv").write_text("path,language,sentence\na.wav,fr,x\nb.wav,Frnch,y\n")
    with pytest.raises(TwinlensError, match=r"a\.csv, line 3: 'Frnch' is not a language"):
        speech.read_manifest(tmp_path / "a.csv", "fr")


def test_only_a_part_of_the_short_formulas_is_for_testing(tmp_path):
    seen, tested = (random_formulas(30, 8, 0, held_out=side)["formula"] for side in (False, True))
    (tmp_path / "short.src").write_text("\n".join([*seen, *tested]))
    assert read_short_tests(tmp_path / "short.src") == tested.tolist()


def test_a_form_of_a_word_is_more_than_its_ending():
    lexicon = Lexicon(load_lexicon("packaged"))
    forms = {"smaller": "small", "bigger": "big", "women": "woman", "leaves": "leaf", "ran": "run"}
    forms |= {"cities": "city", "painted": "paint", "nearest": "near", "dogs": "dog"}
    others = {"mother": "moth", "corner": "corn", "number": "numb", "forest": "fore", "news": "new"}
    others |= {"cover": "cove", "stages": "stag", "seed": "see"}
    assert [form for form, word in (forms | others).items() if lexicon.means(form, word)] == [
        *forms
    ]
