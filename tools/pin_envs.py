"""Rewrite the Linux pin file and post-deploy script of each YAML file named, or else of all."""

import asyncio
import sys
from pathlib import Path

import yaml
from rattler import GenericVirtualPackage, PackageName, PackageRecord, Version, solve
from rattler.package import BuildString

OLDEST_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}
POST_DEPLOY = """#!/usr/bin/env bash
# Written by tools/pin_envs.py. A pin file cannot hold pip packages, so they are installed here.
set -euo pipefail
python -m pip install --quiet {packages}
"""


async def pin(path: Path) -> None:
    entries = yaml.safe_load(path.read_text())["dependencies"]
    records = await solve(
        ["conda-forge"],
        [entry for entry in entries if isinstance(entry, str)],
        platforms=["linux-64", "noarch"],
        virtual_packages=[
            GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
            for name, version in OLDEST_SYSTEM.items()
        ],
    )
    lines = {record.name: f"{record.url}#{record.md5.hex()}" for record in records}
    urls = [lines[record.name] for record in PackageRecord.sort_topologically(records)]
    path.with_suffix(".linux-64.pin.txt").write_text("\n".join(["@EXPLICIT", *urls, ""]))
    if pip := [name for entry in entries if isinstance(entry, dict) for name in entry["pip"]]:
        path.with_suffix(".post-deploy.sh").write_text(POST_DEPLOY.format(packages=" ".join(pip)))


for environment in sys.argv[1:] or sorted((Path(__file__).parents[1] / "envs").glob("*.yaml")):
    asyncio.run(pin(Path(environment)))
