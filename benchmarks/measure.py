"""Timing, agreement, and where the time goes."""

import math
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache
from statistics import median

import torch

from twinlens.metrics.bootstrap import interval
from twinlens.models.kernels import use_cpu_kernels

ROUNDS = 3
# Which input is the left matrix of each product.
PRODUCTS = {"aten::mm": 0, "aten::bmm": 0, "aten::addmm": 1, "mkldnn::_linear_pointwise": 0}
ATTENTION = "aten::_scaled_dot_product_flash_attention_for_cpu"


def timed(work):
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def compare(ours, rivals):
    """Each rival is (work, share of the items that it runs). Results start at the first item.

    Contenders take turns, so that a slow minute falls on all. Those that run a share run once.
    """
    contenders = {"twinlens": (ours, 1), **rivals}
    times, results = {name: [] for name in contenders}, {}
    for round_ in range(ROUNDS):
        for name, (work, share) in contenders.items():
            if share == 1 or round_ == 0:
                seconds, results[name] = timed(work)
                times[name].append(seconds / share)
    ours_seconds = median(times["twinlens"])
    for name, own in times.items():
        pairs = zip(results["twinlens"] or [], results[name] or [], strict=False)
        same = [mine == theirs for mine, theirs in pairs]
        is_rival = same and name != "twinlens"
        agreement = f", {sum(same)} of {len(same)} outputs equal" if is_rival else ""
        print(
            f"{name}: {median(own):.2f} s ({min(own):.2f} to {max(own):.2f}), "
            f"{median(own) / ours_seconds:.2f}x{agreement}"
        )
    return ours_seconds


def estimate(draws, items):
    """A share and its interval, from bootstrap draws."""
    return "{value:.1%} [{low:.1%}, {high:.1%}]".format(**interval(draws, items))


@contextmanager
def busy_core():
    """Another process, which takes all that it can of one core."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def profile(work, seconds):
    """The share of time in each operation, and of the machine's rate that the products reach."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the profiler sees only this thread
    with torch.profiler.profile(record_shapes=True) as run:
        work()
    torch.set_num_threads(threads)
    times, flops = Counter(), 0
    for event in run.key_averages(group_by_input_shape=True):
        times[event.key] += event.self_cpu_time_total
        flops += event.count * _flops(event.key, event.input_shapes)
    rate = matmul_rate()
    reached = f"{flops / seconds / rate:.0%} of {rate / 1e9:.0f} GFLOP/s"
    print(f"{flops / 1e9:.0f} GFLOP in float32, at {reached}")
    print(", ".join(f"{name} {own / times.total():.0%}" for name, own in times.most_common(6)))


@cache
def matmul_rate():
    layer, rows = torch.nn.Linear(1024, 1024), torch.randn(2048, 1024)
    use_cpu_kernels(layer, prepack=True)
    return 2 * 2048 * 1024**2 / min(timed(lambda: layer(rows))[0] for _ in range(10))


def _flops(name, shapes):
    if name == ATTENTION:
        return 4 * math.prod(shapes[0]) * shapes[1][-2]
    if name not in PRODUCTS:
        return 0
    left, right = shapes[PRODUCTS[name] :][:2]
    return 2 * math.prod(left) * (right[0] if "linear" in name else right[-1])
