#!/usr/bin/env bash
# Written by tools/pin_envs.py. A pin file cannot hold pip packages, so they are installed here.
set -euo pipefail
python -m pip install --quiet opencc==1.4.2 openpyxl==3.1.5 simplemma==2.0.0
