"""Clips in any common format, as the mono 16 kHz samples that Whisper takes."""

import io
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly

from twinlens.errors import TwinlensError

RATE = 16_000
LONGEST_SECONDS = 30

# A path, a file's bytes, samples at 16 kHz, or (samples, rate).
Clip = str | Path | bytes | np.ndarray | tuple[np.ndarray, int]


def check_clip(clip: Clip, name: str) -> None:
    """Refuse a clip that is unreadable, empty or too long, without decoding it."""
    if isinstance(clip, str | Path | bytes):
        with _open(clip, name) as file:
            frames, rate = file.frames, file.samplerate
    else:
        samples, rate = _samples(clip, name)
        frames = len(samples)
    if not frames:
        raise TwinlensError(f"{name} holds no sound.")
    if frames > LONGEST_SECONDS * rate:
        raise TwinlensError(
            f"{name} lasts {frames / rate:.1f} s, and Whisper hears at most "
            f"{LONGEST_SECONDS} s. Split it into shorter clips."
        )


def load_clip(clip: Clip, name: str) -> np.ndarray:
    samples, rate = _samples(clip, name)
    return resample_poly(samples.mean(axis=1), RATE, rate).astype(np.float32)


def _samples(clip: Clip, name: str) -> tuple[np.ndarray, int]:
    """Samples as (frames, channels) between -1 and 1, and their rate."""
    if isinstance(clip, str | Path | bytes):
        with _open(clip, name) as file:
            try:
                return file.read(dtype="float32", always_2d=True), file.samplerate
            except soundfile.LibsndfileError as error:
                raise TwinlensError(f"{name} is damaged: {error.error_string}") from error
    given, rate = clip if isinstance(clip, tuple) else (clip, RATE)
    samples = np.asarray(given)
    if samples.dtype.kind not in "fi" or samples.ndim not in (1, 2):
        raise TwinlensError(f"{name} is neither a path nor an array of samples.")
    if samples.dtype.kind == "i":
        samples = samples / -float(np.iinfo(samples.dtype).min)
    if samples.ndim == 1:
        return samples[:, None], rate
    return (samples.T if len(samples) < samples.shape[1] else samples), rate


def _open(clip: str | Path | bytes, name: str) -> soundfile.SoundFile:
    if not isinstance(clip, bytes) and not Path(clip).is_file():
        raise TwinlensError(f"There is no audio file {str(clip)!r}.")
    try:
        return soundfile.SoundFile(io.BytesIO(clip) if isinstance(clip, bytes) else clip)
    except soundfile.LibsndfileError as error:
        raise TwinlensError(
            f"Cannot read {name} as WAV, FLAC, MP3 or Ogg: {error.error_string}"
        ) from error
