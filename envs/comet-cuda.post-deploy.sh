#!/usr/bin/env bash
# Written by tools/pin_envs.py. A pin file cannot hold pip packages, so they are installed here.
set -euo pipefail
python -m pip install --quiet entmax==1.3 huggingface-hub==0.36.2 jsonargparse==3.13.1 protobuf==4.25.9 pytorch-lightning==2.6.6 sacrebleu==2.6.0 sentencepiece==0.2.1 tokenizers==0.22.2 torch==2.13.0 torchmetrics==0.10.3 transformers==4.57.6 unbabel-comet==2.2.7
