"""The voice detector: pyannote's segmentation network, run by ONNX Runtime. It needs no TensorFlow."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np

from asrkit._console import log
from asrkit._ledger import file_digest
from asrkit.errors import ModelError
from asrkit.inference._export_backend import import_runtime

REPOSITORY, _REVISION = "onnx-community/pyannote-segmentation-3.0", "733a93b6473d019a773298e08cefa686894b1854"
_FILE = "onnx/model.onnx"
_DOWNLOAD = f"hf download {REPOSITORY} {_FILE} --local-dir FOLDER"
# Which of three speakers talk in each of the network's classes.
_CLASSES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32)
_STEP, _FIELD = 270, 991  # In samples: from one of its frames to the next, and what the first one hears.
_FEWEST_SAMPLES = 16000

RATE, TICK = 16000, 160
WINDOW = 10 * RATE  # What the network was trained on.


class VoiceDetector:
    """Tells who speaks when, in windows of up to ten seconds. Threads may share it.

    Args:
        folder: Holds the network. By default it comes from the hub's cache, at its first use.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._folder, self._remembers = folder, False
        self._remembered: dict[bytes, np.ndarray] = {}

    def load(self) -> None:
        """Raise now the ModelError of a network that cannot be had."""
        self.speakers(np.zeros(TICK, np.float32))

    def identity(self) -> str:
        return file_digest(self._file)

    @contextlib.contextmanager
    def remembering(self) -> Iterator[Sized]:
        """Keep the result for each window, until the same one is asked for after the block."""
        self._remembers = True
        try:
            yield self._remembered
        finally:
            self._remembers = False

    def speakers(self, audio: np.ndarray) -> np.ndarray:
        """For `[S]` at 16 kHz, the probabilities `[S // TICK, 4]` that anyone speaks, and that each does.

        The three speakers' places hold within this window only.
        """
        key = hashlib.sha256(audio.tobytes()).digest() if self._remembers or self._remembered else b""
        if (found := self._remembered.pop(key, None)) is None:
            found = self._run(audio)
        if self._remembers:
            self._remembered[key] = found.copy()
        return found

    def _run(self, audio: np.ndarray) -> np.ndarray:
        # Silence would change the level that the network normalises by, and it is poor on a mere blip.
        window = np.pad(audio, (0, max(0, _FEWEST_SAMPLES - len(audio))), "symmetric")
        (log_probs,) = self._session.run(None, {"input_values": window[None, None]})
        classes = np.exp(log_probs[0])
        middles = (np.arange(len(audio) // TICK) + 0.5) * TICK
        frames = np.round((middles - _FIELD / 2) / _STEP).astype(int).clip(0, len(classes) - 1)
        return np.column_stack([1 - classes[:, 0], classes @ _CLASSES])[frames]

    @functools.cached_property
    def _file(self) -> Path:
        if self._folder is None:
            return _cached() or _download()
        folder = Path(self._folder).expanduser()
        for file in folder / _FILE, folder / Path(_FILE).name:
            if file.is_file():
                return file
        raise ModelError(
            f"--vad {self._folder}: this is not on, off, or a folder that holds {_FILE}. "
            f"`{_DOWNLOAD}` makes such a folder; --vad off does without a voice detector."
        )

    @functools.cached_property
    def _session(self) -> Any:
        runtime, file = import_runtime("onnxruntime"), self._file
        options = runtime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The model needs the cores.
        fix = f"Get it again, with `{_DOWNLOAD}` and --vad FOLDER, or do without it, with --vad off."
        try:
            session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no other base class.
            raise ModelError(f"The voice detector {file} cannot be read: {error}. {fix}") from error
        inputs, outputs = [each.name for each in session.get_inputs()], session.get_outputs()
        if inputs != ["input_values"] or [each.shape[-1] for each in outputs] != [len(_CLASSES)]:
            raise ModelError(f"{file} is not the network of {REPOSITORY}. {fix}")
        return session


Vad = VoiceDetector | str | os.PathLike[str] | bool | None


def choose_detector(vad: Vad, *, download: bool = True) -> VoiceDetector | None:
    """The detector for "on", "off" or a folder. `None` stands for `$ASRKIT_VAD`, or else for "on".

    Args:
        download: Whether the network may be fetched although nobody has asked for it.
    """
    if isinstance(vad, VoiceDetector):
        return vad
    choice = os.environ.get("ASRKIT_VAD") or None if vad is None else vad
    if choice in ("off", False):
        return None
    if choice is None and not download and not _cached():
        log.warning(
            "An export runs without a download, and the voice detector is not in the cache, so music and "
            "noise may get words. --vad on fetches it, once; --vad off does without."
        )
        return None
    return VoiceDetector(None if isinstance(choice, bool) or choice == "on" else choice)


def _cached() -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(REPOSITORY, _FILE, revision=_REVISION)
    return Path(found) if isinstance(found, str) else None


def _download() -> Path:
    from huggingface_hub import errors, hf_hub_download

    log.info("Downloading the voice detector, %s (6 MB).", REPOSITORY)
    try:
        return Path(hf_hub_download(REPOSITORY, _FILE, revision=_REVISION))
    except (OSError, errors.HTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise ModelError(
            f"The voice detector, {REPOSITORY}, is not in the cache and cannot be downloaded ({cause}). "
            f"Run `{_DOWNLOAD}` elsewhere and give a copy with --vad FOLDER, or do without, with --vad off."
        ) from error
