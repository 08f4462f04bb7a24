"""Which edits change a job's fingerprint: on a made-up package, and on the real one."""

import pytest
from world import ROOT

from twinlens.pipeline import fingerprint as code

LENS = '''
from math import floor as rounded
from twinlens.errors import TwinlensError, warn
from twinlens.norms import norm

LIMIT, UNUSED = 1, 2
KINDS = {}
KINDS["a"] = 3

def lens(x: int):
    """Old words."""
    warn("Old warning.")  # Old comment.
    if x > LIMIT:
        raise TwinlensError("Old error.")
    return rounded(norm(x)), KINDS

def other():
    return 4
'''
FILES = {
    "__init__.py": "if TYPE_CHECKING:\n    from twinlens.reading import lens",
    "errors.py": "class TwinlensError(Exception):\n    code = 5",
    "reading.py": LENS,
    "norms.py": "def norm(x):\n    return Path(__file__), x / 6\ndef spare():\n    return 7",
    "norms.yaml": "gain: 8",
    "pipeline/job.py": "class Job:\n    shard = 9",
    "studies/logic/summary.py": "def summarise():\n    return 'formulas'",
    "studies/speech/summary.py": "def summarise():\n    return 'clips'",
}
SCRIPT = "from twinlens import lens; lens()"


def forget():
    code._parse.cache_clear()
    code._look_up.cache_clear()


@pytest.fixture
def changes(tmp_path, monkeypatch):
    """Whether replacing some text in the package changes a script's fingerprint."""
    monkeypatch.setattr(code, "PACKAGE", tmp_path / "twinlens")

    def fingerprint(script, files, study):
        for name, text in files.items():
            (code.PACKAGE / name).parent.mkdir(parents=True, exist_ok=True)
            (code.PACKAGE / name).write_text(text)
        (tmp_path / "script.py").write_text(script)
        forget()
        return code.fingerprint(tmp_path / "script.py", study)

    def changes(old, new, script=SCRIPT, study="*"):
        edited = {name: text.replace(old, new) for name, text in FILES.items()}
        assert edited != FILES
        return fingerprint(script, FILES, study) != fingerprint(script, edited, study)

    yield changes
    forget()


@pytest.mark.parametrize(
    "script",
    [
        SCRIPT,
        "import twinlens as t; t.lens()",
        "import twinlens; getattr(twinlens, name)",
        "import twinlens.reading; twinlens.reading.lens()",
        "def late():\n    from twinlens.reading import lens as own\n    own()",
        "import importlib; importlib.import_module('twinlens.reading')",
    ],
)
def test_code_counts_however_it_is_imported(changes, script):
    assert changes("x / 6", "x / 0", script)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 1, 2", "= 0, 2"),
        ('["a"] = 3', '["a"] = 0'),
        ("floor as", "ceil as"),
        ("import norm", "import spare as norm"),
        ("gain: 8", "gain: 0"),
        ("shard = 9", "shard = 0"),
    ],
)
def test_all_that_a_script_uses_counts(changes, old, new):
    assert changes(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return 4", "return 0"),
        ("return 7", "return 0"),
        ("Old", "New"),
        ("x: int", "x: float"),
        ("code = 5", "code = 0"),
    ],
)
def test_its_neighbours_wording_and_plumbing_do_not(changes, old, new):
    assert not changes(old, new)


def test_a_shared_script_follows_only_its_own_study(changes):
    script = (ROOT / "scripts/summarise.py").read_text()
    assert changes("clips", "sounds", script, study="speech")
    assert not changes("clips", "sounds", script, study="logic")


def test_no_metric_figure_or_reader_of_spreadsheets_feeds_a_long_job():
    verbs = "train", "extract", "decode", "fit"
    scripts = [script for verb in verbs for script in ROOT.glob(f"scripts/{verb}_*.py")]
    assert len(scripts) > 5
    for script in scripts:
        used = {one for one in code.reached(script) if one.path != script}
        libraries = {name.partition(".")[0] for one in used for name in one.uses}
        assert "torch" in libraries
        assert not libraries & {"openpyxl", "matplotlib", "seaborn"}, script.name
        assert not {one.path.stem for one in used} & {"summary", "figures"}, script.name
        assert not {one.path.parent.name for one in used} & {"metrics", "views"}, script.name
