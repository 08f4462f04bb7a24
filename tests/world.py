"""A tiny mirror and tiny models of the papers' architectures, and a way to run the workflow."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import zipfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import tiny
import yaml

from twinlens.datasets.catalog import CATALOG, TEMPLATE_FILES
from twinlens.datasets.generated_formulas import random_formulas, template_formulas
from twinlens.datasets.sources import SAMPLES

ROOT = Path(__file__).parents[1]
COMMIT = "c" * 40
NOUNS = ["water", "house", "dog", "cat", "book", "night", "day", "woman", "child", "city"]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, handler=QuietHandler):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def hub_handler(requests):
    """A model hub that serves the folders OWNER/NAME. It notes each request, as a proxy too."""

    class Hub(QuietHandler):
        def do_GET(self):
            requests.append(self.path)
            path = self.path.partition("?")[0]
            if listing := re.match(r"/api/models/([^/]+/[^/]+)(/tree)?", path):
                return self._describe(*listing.groups())
            if path.startswith("/gated/"):
                self.send_response(403)
                self.send_header("X-Error-Code", "GatedRepo")
                return self.end_headers()
            self.path = re.sub(r"/resolve/[^/]+", "", path)
            return super().do_GET() if self.command == "GET" else super().do_HEAD()

        do_HEAD = do_CONNECT = do_GET

        def end_headers(self):
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
            super().end_headers()

        def _describe(self, name, is_tree):
            folder = Path(self.directory, name)
            sizes = {str(f.relative_to(folder)): f.stat().st_size for f in folder.rglob("*.*")}
            tree = [{"type": "file", "path": f, "size": n, "oid": COMMIT} for f, n in sizes.items()]
            info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": f} for f in sizes]}
            self.send_response(200 if sizes else 404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()
            self.wfile.write(json.dumps(tree if is_tree else info).encode())

    return Hub


@contextmanager
def hub(folder):
    """The environment of a run whose only network is a local hub, and that hub's requests."""
    requests = []
    with serving(folder, hub_handler(requests)) as url:
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url)
        direct = dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1")
        client = {"HF_ENDPOINT": url, "HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": f"{folder}/.cache"}
        yield client | proxies | direct, requests


def write_mirror(folder):
    shutil.copytree(SAMPLES / "muse", folder / "muse")
    shutil.copytree(SAMPLES / "speech", folder / "speech")
    for name in ("wordnet", "capitals", "flores", "proprandom35", "logic/prop"):
        (folder / name).mkdir(parents=True)

    with zipfile.ZipFile(folder / "wordnet/wordnet.zip", "w") as archive:
        senses = [
            f"{n:08} 00 n 01 {word} 0 000 | thing number {n} of a list"
            for n, word in enumerate(NOUNS)
        ]
        index = [f"{word} n 1 0 1 1 {n:08}" for n, word in enumerate(NOUNS)]
        for part in ("noun", "verb", "adj", "adv"):
            archive.writestr(f"wordnet/data.{part}", "\n".join(senses if part == "noun" else []))
            archive.writestr(f"wordnet/index.{part}", "\n".join(index if part == "noun" else []))
        archive.writestr("wordnet/noun.exc", "children child\n")
    for name in ("omw-1.4", "extended_omw"):
        with zipfile.ZipFile(folder / f"wordnet/{name}.zip", "w") as archive:
            archive.writestr(
                f"{name}/mcr/wn-data-spa.tab", "# header\n00000001-n\tspa:lemma\thogar\n"
            )

    countries = [
        ("CO", "Colombia", "Bogotá"),
        ("PE", "Peru", "Lima"),
        ("FR", "France", "Paris"),
        ("IT", "Italy", "Rome"),
    ]
    entries = [
        {"cca2": c, "name": {"common": n}, "capital": [a], "unRegionalGroup": "x"}
        for c, n, a in countries
    ]
    (folder / "capitals/countries.json").write_text(json.dumps(entries))

    with tarfile.open(folder / "flores/flores101_dataset.tar.gz", "w:gz") as archive:
        for name, sample in (("eng", "eng"), ("fra", "fra"), ("xho", "deu")):
            archive.add(
                SAMPLES / f"flores/{sample}.devtest", f"flores101_dataset/devtest/{name}.devtest"
            )

    for name, held_out in (("train", False), ("val", True)):
        rows = random_formulas(60, 9, 0, held_out=held_out)
        lines = rows.to_numpy().ravel()
        (folder / f"proprandom35/{name}.txt").write_text("\n".join(lines).replace(" ", ""))
    (folder / "logic/prop/proprandom12.src").write_text("\n".join(rows["formula"]))
    for name, rows in template_formulas().groupby("dataset"):
        (folder / "logic" / TEMPLATE_FILES[name]).write_text("\n".join(rows["formula"][::7][:20]))
    return folder


def add_the_papers_languages(mirror):
    """Copies of the samples stand in for the languages that have none."""
    for language in ("it", "pt", "ru", "zh", "hi"):
        shutil.copyfile(mirror / "muse/en-es.txt", mirror / f"muse/en-{language}.txt")
    with tarfile.open(mirror / "flores/flores101_dataset.tar.gz", "w:gz") as archive:
        for name in ("eng", "fra", "ita", "nld", "xho", "zul"):
            sample = SAMPLES / f"flores/{'eng' if name == 'eng' else 'fra'}.devtest"
            archive.add(sample, f"flores101_dataset/devtest/{name}.devtest")
    clips = pd.read_csv(manifest := mirror / "speech/manifest.tsv", sep="\t")
    spanish = clips[clips["language"] == "es"]
    others = [spanish.assign(language=code) for code in ("fr", "pt", "nl", "ja", "ar", "fa", "tr")]
    pd.concat([clips, *others]).to_csv(manifest, sep="\t", index=False)


def tiny_config(folder):
    """The paper preset, with its models swapped for tiny ones and its lists cut short."""
    long_enough = {"max_position_embeddings": 1024}
    pairs = {
        "llama-3.1-8b": tiny.decoder("llama", **long_enough),
        "qwen2.5-14b": tiny.decoder("qwen2", **long_enough),
        "gemma-3-12b": tiny.decoder("gemma3", **long_enough),
        "flan-t5-large": tiny.encoder_decoder("t5/flan"),
        "nllb-600m": tiny.nllb(),
        "whisper-base": tiny.whisper(),
        "mbert": tiny.bert(),
    }
    models = {
        name: {
            "id": tiny.save(pair, folder / "tiny models" / name),
            "revision": None,
            "parameters": 0.01,
        }
        for name, pair in pairs.items()
    }
    small = {"shards": 1, "max_new_tokens": 4}
    return {
        "preset": "paper",
        "run": "tiny",
        "device": "cpu",
        "threads": 1,
        "mirror": str(write_mirror(folder / "mirror")),
        "models": models,
        "figures": {"dpi": 40},
        "ffn": small
        | {
            "models": ["gemma-3-12b"],
            "translation": ["es"],
            "cloze": [],
            "lexicon": ["es", "fr"],
            "shots": 2,
            "k": 3,
        },
        "capitals": small | {"models": ["flan-t5-large"]},
        "logic": {
            "evaluation": 12,
            "seeds": [0],
            "training": {
                "epochs": 2,
                "batch_size": 32,
                "warmup_steps": 2,
                "checkpoints": 2,
                "ffn_width": 16,
            },
        },
        "translation": small
        | {"directions": ["en-fr"], "sentences": 4, "comet": False, "ted": False},
        "speech": small | {"models": ["whisper-base"], "languages": ["es"], "clips": 1},
    }


def on_the_hub(config, folder):
    """The config with its models moved to a hub's folder, and named by hub id."""
    (folder / "tiny").mkdir(parents=True)
    for name, model in config["models"].items():
        shutil.copytree(model["id"], folder / "tiny" / name)
    models = {name: model | {"id": f"tiny/{name}"} for name, model in config["models"].items()}
    return config | {"models": models}


def served(config, url, *datasets):
    """The config with these datasets downloaded from a local server, and held to no checksum."""
    sources = {
        name: {"source": f"{url}/{name}", "sha256": dict.fromkeys(CATALOG[name].sha256)}
        for name in datasets
    }
    return config | {"datasets": sources}


def changed(config, **sections):
    return config | {
        name: config.get(name, {}) | value if isinstance(value, dict) else value
        for name, value in sections.items()
    }


def launch(folder, config, *arguments, command="run", **environment):
    (folder / "test.yaml").write_text(yaml.safe_dump(config))
    return subprocess.Popen(
        [sys.executable, "-m", "twinlens", command, *arguments, "--configfile", "test.yaml"],
        cwd=folder,
        env=os.environ | {"HF_HUB_OFFLINE": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell's background jobs ignore Ctrl-C, and their children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def run(folder, config, *arguments, succeeds=True, **environment):
    process = launch(folder, config, *arguments, "--cores", "2", **environment)
    output = process.communicate()[0]
    assert (process.returncode == 0) == succeeds, output[-5000:]
    return output


def jobs(output):
    """How many jobs of each rule a run started, or a dry run planned."""
    if started := re.findall(r" done  starting (\w+)", output):
        return Counter(started)
    stats = output.partition("Job stats:")[2].partition("total")[0]
    return {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", stats, re.MULTILINE)}


def assert_same_tables(first, second, pattern="*/tables/*.parquet", **tolerance):
    names = sorted(path.relative_to(first) for path in first.glob(pattern))
    assert names
    for name in names:
        tables = pd.read_parquet(first / name), pd.read_parquet(second / name)
        pd.testing.assert_frame_equal(
            *tables, check_exact=not tolerance, obj=str(name), **tolerance
        )
