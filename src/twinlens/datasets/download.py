"""Downloads that are retried, checked, and never left half written."""

import hashlib
from pathlib import Path

import pooch

from twinlens.datasets.catalog import GIT_BLOBS
from twinlens.errors import TwinlensError, warn

RETRIES = 3


def download(url: str, path: Path, sha256: str | None) -> Path:
    """Fetch `url` to `path`, unless it is there. With nothing to check it by, say so."""
    is_new = not path.exists()
    store = pooch.create(
        path.parent,
        "",
        registry={path.name: sha256},
        urls={path.name: url},
        retry_if_failed=RETRIES,
    )
    pooch.get_logger().setLevel("WARNING")
    try:
        store.fetch(path.name)
    except OSError as error:
        raise TwinlensError(
            f"Cannot download {url} to {path.parent}: {error.strerror or error}. If the host is "
            "out of reach, set `mirror` or the dataset's `source`."
        ) from error
    except ValueError as error:
        raise TwinlensError(
            f"{url} does not have the checksum {sha256}, so it was not kept. If the file has "
            "really changed, give its new one under the dataset's `sha256`."
        ) from error
    if sha256 is None and url in GIT_BLOBS:
        _check_git_blob(url, path)
    elif sha256 is None and is_new:
        found = pooch.file_hash(str(path))
        warn(
            f"No checksum is known for {url}. What came has the SHA-256 {found}"
            ": give that under the dataset's `sha256` to hold later runs to the same file."
        )
    return path


def _check_git_blob(url: str, path: Path) -> None:
    content = path.read_bytes()
    found = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    if found != GIT_BLOBS[url]:
        path.unlink()
        raise TwinlensError(f"{url} is not the git blob {GIT_BLOBS[url]}, so it was not kept.")
