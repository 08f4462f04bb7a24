"""Which edits change a job's fingerprint, on a copy of the package."""

import shutil

import pytest
from world import ROOT

from twinlens.pipeline import code, imports

LENS = "decoder/lens.py"


@pytest.fixture
def changes(tmp_path, monkeypatch):
    """Whether an edit to one of the package's files changes a script's fingerprint."""
    package = shutil.copytree(imports.PACKAGE, tmp_path / "twinlens")
    plumbing = frozenset(package / path.relative_to(code.PACKAGE) for path in code.PLUMBING)
    monkeypatch.setattr(code, "PLUMBING", plumbing)
    for module in (code, imports):
        monkeypatch.setattr(module, "PACKAGE", package)

    def forget():
        for cached in (code._digest, imports.imports, imports.tree, imports._files_of):
            cached.cache_clear()

    def changes(script, name, old, new, study="*"):
        (tmp_path / "script.py").write_text(script)
        text, found = (package / name).read_text(), set()
        for ending in (old, new):
            (package / name).write_text(f"{text}\n{ending}\n")
            forget()
            found.add(code.fingerprint(tmp_path / "script.py", study))
        (package / name).write_text(text)
        return len(found) == 2

    yield changes
    forget()


@pytest.mark.parametrize(
    "script",
    [
        "from twinlens import decoder_lens",
        "import twinlens as t; t.decoder_lens",
        "import twinlens; getattr(twinlens, name)",
        "from twinlens.decoder import lens",
        "def late():\n    import twinlens.decoder.lens",
        "import importlib; importlib.import_module('twinlens.decoder.lens')",
    ],
)
def test_code_counts_however_it_is_imported(changes, script):
    assert changes(script, LENS, "LIMIT = 1", "LIMIT = 2")


def test_wording_and_plumbing_do_not_count(changes):
    script = "from twinlens import decoder_lens"
    worded = 'def f():\n    """{0}"""\n    warn("{0}")  # {0}\n    raise TwinlensError("{0}")'
    assert not changes(script, LENS, worded.format("Old."), worded.format("New."))
    assert not changes(script, "errors.py", "LIMIT = 1", "LIMIT = 2")


def test_a_shared_script_follows_only_its_own_study(changes):
    script, edit = (ROOT / "scripts/summarise.py").read_text(), ("LIMIT = 1", "LIMIT = 2")
    assert changes(script, "studies/speech/summary.py", *edit, study="speech")
    assert not changes(script, "studies/speech/summary.py", *edit, study="logic")
