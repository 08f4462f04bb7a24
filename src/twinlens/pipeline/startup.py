"""Every job's `sitecustomize`, which keeps the launcher's packages out of the job's environment.

Snakemake's preamble adds its own import path to a script's, to unpickle the job. Left there, it
would supply optional imports that were built for another Python.
"""

import sys


class RestorePath:
    """An import hook that finds nothing, and puts the path back at the script's first import."""

    def __init__(self) -> None:
        self.own_path = list(sys.path)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        preamble_ended = hasattr(sys.modules["__main__"], "__real_file__")
        if preamble_ended and self.own_path:
            sys.path[:], self.own_path = self.own_path, []


sys.meta_path.insert(0, RestorePath())
