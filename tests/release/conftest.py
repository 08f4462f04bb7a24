"""What commit 60da3f3 offered and wrote. `record.py` says how that was taken down."""

import json
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def offered():
    return json.loads((HERE / "offered.json").read_text())


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    with zipfile.ZipFile(HERE / "written.zip") as archive:
        archive.extractall(folder)
    return folder
