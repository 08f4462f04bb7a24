"""Clips in any common format, as the mono 16 kHz samples that Whisper takes."""

import io
from os.path import isfile
from pathlib import Path

import numpy as np
import soundfile

from twinlens import limits
from twinlens.errors import TwinlensError, warn

RATE = 16_000
LOUDEST = 16  # decoded samples overshoot 1 a little, and integers cast to floats by far

# A path, a file's bytes, samples at 16 kHz, or (samples, rate).
Clip = str | Path | bytes | np.ndarray | tuple[np.ndarray, int]


class NoSoundError(TwinlensError):
    """A clip that is empty or damaged, as a few are in every large corpus."""


def check_clip(clip: Clip, name: str) -> None:
    """Refuse a clip that is unreadable, empty or past a limit, without decoding it."""
    if isinstance(clip, str | Path | bytes):
        with _open(clip, name) as file:
            frames, channels, rate = file.frames, file.channels, file.samplerate
    else:
        samples, rate = _samples(clip, name)
        frames, channels = samples.shape
        if np.abs(samples).max(initial=0) > LOUDEST:
            warn(f"{name} has samples far outside -1 to 1. Scale them, or give them as integers.")
    if not frames or not channels:
        raise NoSoundError(f"{name} holds no sound.")
    if channels > limits.CLIP_CHANNELS:
        raise TwinlensError(
            f"{name} has the shape {(frames, channels)}, and a clip has at most "
            f"{limits.CLIP_CHANNELS} channels."
        )
    if not limits.LOWEST_SAMPLE_RATE <= rate <= limits.HIGHEST_SAMPLE_RATE:
        raise TwinlensError(
            f"{name} has a sample rate of {rate}. It must be from "
            f"{limits.LOWEST_SAMPLE_RATE:,} to {limits.HIGHEST_SAMPLE_RATE:,}."
        )
    if frames > limits.CLIP_SECONDS * rate:
        raise TwinlensError(
            f"{name} lasts {frames / rate:.1f} s, and Whisper hears at most "
            f"{limits.CLIP_SECONDS} s. Split it into shorter clips."
        )


def load_clip(clip: Clip, name: str) -> np.ndarray:
    """A clip's samples, mixed down and at 16 kHz."""
    samples, rate = _samples(clip, name)
    mono = samples.mean(axis=1)
    if rate != RATE:
        from scipy.signal import resample_poly  # slow to import, and text models never need it

        mono = resample_poly(mono, RATE, rate)
    return mono.astype(np.float32)


def _samples(clip: Clip, name: str) -> tuple[np.ndarray, int]:
    """Samples as (frames, channels) between -1 and 1, and their rate."""
    if isinstance(clip, str | Path | bytes):
        samples, rate = _decoded(clip, name)
    else:
        given, rate = clip if isinstance(clip, tuple) else (clip, RATE)
        samples = _scaled(np.asarray(given), name)
        samples = samples[:, None] if samples.ndim == 1 else samples
        samples = samples.T if len(samples) < samples.shape[1] else samples
    if not np.isfinite(samples).all():
        raise TwinlensError(f"{name} has samples that are NaN or infinite.")
    return samples, rate


def _decoded(clip: str | Path | bytes, name: str) -> tuple[np.ndarray, int]:
    with _open(clip, name) as file:
        try:
            samples = file.read(dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise NoSoundError(f"{name} is damaged: {error.error_string}") from error
        if not len(samples):  # though its header promised some
            raise NoSoundError(f"{name} holds no sound.")
        return samples, file.samplerate


def _scaled(samples: np.ndarray, name: str) -> np.ndarray:
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2):
        raise TwinlensError(f"{name} is neither a path nor an array of samples.")
    if samples.dtype.kind == "f":
        return samples
    if samples.dtype.itemsize > 4:  # Python's own integers, which say nothing of their scale
        raise TwinlensError(f"{name} holds {samples.dtype}. Give int16, or floats from -1 to 1.")
    half_range = 2.0 ** (8 * samples.dtype.itemsize - 1)
    return samples / half_range - (samples.dtype.kind == "u")


def _open(clip: str | Path | bytes, name: str) -> soundfile.SoundFile:
    # Unlike Path's, this test is false, and does not raise, for a text too long to be a path.
    if not isinstance(clip, bytes) and not isfile(clip):  # noqa: PTH113
        raise TwinlensError(f"There is no audio file {str(clip)[:500]!r}.")
    try:
        return soundfile.SoundFile(io.BytesIO(clip) if isinstance(clip, bytes) else clip)
    except soundfile.LibsndfileError as error:
        raise NoSoundError(
            f"Cannot read {name} as WAV, FLAC, MP3 or Ogg: {error.error_string}"
        ) from error
