"""What commits 60da3f3 and 2541ccb wrote. `record.py` says how that was taken down."""

import zipfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    for name in ("written.zip", "tables.zip"):
        with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
            archive.extractall(folder)
    return folder
