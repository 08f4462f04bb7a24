"""Starting the workflow from any folder."""

from pathlib import Path

import twinlens


def workflow_root() -> Path:
    """The folder of the Snakefile, in the wheel or else in the checkout."""
    package = Path(twinlens.__file__).parent
    return (package / "_bundle" if (package / "_bundle").exists() else package.parents[1]).resolve()
