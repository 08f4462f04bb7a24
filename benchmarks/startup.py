"""From the shell to the table, beside importing the model's class and nothing else."""

import subprocess
import sys
from functools import partial

from benchmarks.measure import compare

COMMANDS = {
    "GPT2LMHeadModel": ["ffn", "openai-community/gpt2", "The Eiffel Tower is in the city of"],
    "T5ForConditionalGeneration": ["decoder", "google/flan-t5-small", "Who wrote Hamlet?"],
}


def run(_sources, device):
    for architecture, command in COMMANDS.items():
        print(f"twinlens {command[0]}")
        imports = partial(_python, "-c", f"from transformers import {architecture}")
        ours = partial(_python, "-m", "twinlens", *command, "--device", device)
        compare(ours, {"importing torch and transformers": (imports, 1)})


def _python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
