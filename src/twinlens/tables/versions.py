"""The versions of the packages that bear on a result."""

import platform
from contextlib import suppress
from importlib import metadata

import twinlens

PACKAGES = (
    *("torch", "transformers", "tokenizers", "numpy", "pandas", "pyarrow", "scipy"),
    *("sacrebleu", "jiwer", "unbabel-comet", "spacy", "apted", "seaborn", "matplotlib"),
)


def package_versions() -> dict[str, str]:
    versions = {"twinlens": twinlens.__version__, "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
