"""Other toolkits' TFRecords: TensorFlowASR, Tensor2Tensor and TensorFlow Datasets."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np

from asrkit._console import log
from asrkit._textfiles import read_text
from asrkit.audio import AudioInfo, conform_audio, load_audio, probe_audio
from asrkit.corpora._records import Bookmark, Feature, first_record, parse_example, read_records
from asrkit.corpora._utterance import Entry, RowError, Utterance, name_after
from asrkit.errors import AudioError, CorpusError

_FORMATS = {
    "audio": "tensorflowasr_tfrecord",
    "waveforms": "tensor2tensor_tfrecord",
    "speech": "tfds_tfrecord",
}
_KEYS = {
    "audio": tuple(_FORMATS),
    "text": ("transcript", "raw_transcript", "text", "sentence", "targets"),
    "id": ("utt_id", "id"),
    "speaker": ("speaker_id", "spk_id", "speaker", "client_id"),
}
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class RecordAudio:
    """Audio inside a record: a file's bytes, or samples at `rate`."""

    path: str
    index: int
    bookmark: Bookmark
    key: str
    rate: int
    offset: ClassVar[float] = 0.0
    duration: ClassVar[None] = None

    def load(self, sample_rate: int) -> np.ndarray:
        return self._read(
            lambda file: load_audio(file, sample_rate=sample_rate),
            lambda samples: conform_audio(samples, self.rate, sample_rate=sample_rate),
        )

    def probe(self) -> AudioInfo:
        return self._read(
            probe_audio, lambda samples: AudioInfo(self.rate, 1, len(samples), len(samples) / self.rate)
        )

    def _read(
        self, of_file: Callable[[bytes], _Result], of_samples: Callable[[np.ndarray], _Result]
    ) -> _Result:
        try:
            _, data = next(read_records(self.path, self.bookmark), (None, None))
            if data is None or self.key not in (features := parse_example(data)):
                raise AudioError("has changed since the corpus was listed.")
            value = features[self.key].value()
            return of_file(value) if isinstance(value, bytes) else of_samples(value)
        except ValueError as error:
            raise AudioError(f"{self.path}, record {self.index}: {error}") from error


class TFRecords:
    """Shards whose features have been recognised. Calling it reads the records."""

    def __init__(self, paths: Sequence[Path], columns: Mapping[str, str]) -> None:
        self._paths = paths
        self._keys = {role: (columns[role],) if role in columns else keys for role, keys in _KEYS.items()}
        self._rate = _declared_rate(paths[0].parent)
        features = self._first_example()
        audio = self._key(features, "audio")
        if audio is None and "frames" in features:
            raise CorpusError(
                f"{paths[0]}: these are Lingvo's records, which hold features (`frames`) and no audio. "
                "Give the corpus that they were made from."
            )
        if audio is None or self._key(features, "text") is None:
            raise CorpusError(
                f"{paths[0]}: found no {'transcript' if audio else 'audio'} among its features "
                f"({', '.join(sorted(features)) or 'none'}). Name them with the `columns` setting, "
                "as in {audio: wav, text: words}."
            )
        self.format = _FORMATS.get(audio, "tfrecord")
        # Tensor2Tensor always resamples to 16 kHz.
        if (
            features[audio].kind != 1
            and audio != "waveforms"
            and not (self._rate or "sample_rate" in features)
        ):
            log.warning("%s: nothing gives the rate of its samples; taking it as 16,000 Hz.", paths[0])

    def _first_example(self) -> dict[str, Feature]:
        for path, _, _, data in self._records():
            if data is not None:
                try:
                    return parse_example(data)
                except ValueError as error:
                    raise CorpusError(f"{path}: its records are not tf.train.Example messages.") from error
        raise CorpusError(f"{self._paths[0]}: has no record that passes its checksum. Copy it again.")

    def _key(self, features: Mapping[str, Feature], role: str) -> str | None:
        return next((key for key in self._keys[role] if key in features), None)

    def _records(self) -> Iterator[tuple[str, int, Bookmark, bytes | None]]:
        for path in map(str, self._paths):
            if (start := first_record(path)) is None:
                raise CorpusError(f"{path}: is not a TFRecord file, or is damaged at its start.")
            for index, (bookmark, data) in enumerate(read_records(path, start), 1):
                yield path, index, bookmark, data

    def __call__(self) -> Iterator[Entry]:
        for path, index, bookmark, data in self._records():
            name, place = f"{os.path.basename(path)}-{index}", f"{path}, record {index}"
            try:
                if data is None:
                    raise RowError("fails its checksum")
                features = parse_example(data)
                audio_key, text_key, id_key, speaker_key = (self._key(features, role) for role in _KEYS)
                name = _string(features, id_key) or name_after(_string(features, "path")) or name
                if audio_key is None or text_key is None:
                    raise RowError("has no audio" if audio_key is None else "has no transcript")
                if (rate := int(float(_string(features, "sample_rate") or self._rate or 16000))) <= 0:
                    raise RowError(f"has a sample rate of {rate}")
                audio = RecordAudio(path, index, bookmark, audio_key, rate)
                speaker = _string(features, speaker_key).removeprefix(
                    "unknown" if speaker_key == "spk_id" else ""
                )
                entry: Entry = Utterance(name, _transcript(features[text_key]), audio, speaker, place)
            except RowError as error:
                entry = error.problem(name, place)
            except (ValueError, OverflowError) as error:
                entry = RowError(f"cannot be parsed ({error})").problem(name, place)
            yield entry


def _string(features: Mapping[str, Feature], key: str | None) -> str:
    value = features[key].value() if key is not None and key in features else b""
    return value.decode() if isinstance(value, bytes) else "".join(map(str, value[:1]))


def _transcript(feature: Feature) -> str:
    value = feature.value()
    if isinstance(value, bytes):
        return b" ".join(feature.parts).decode()
    ids = np.trim_zeros(value, "b")
    if ids.size and ids[-1] == 1 and ((ids[:-1] >= 2) & (ids[:-1] < 258)).all():
        text = bytes((ids[:-1] - 2).astype(np.uint8)).decode()
        if not re.search(r"[\x00-\x08\x0e-\x1f]", text):  # Small subword ids would land here.
            return text
    raise RowError("its transcript is token ids, not text or UTF-8 bytes + 2 ending in 1")


def _declared_rate(folder: Path) -> int | None:
    """The rate in the features.json that TensorFlow Datasets writes beside its shards."""
    path = folder / "features.json"
    found = (
        re.search(r'"sample_?rate":\s*"?([1-9]\d{3,5})\b', read_text(path), re.I) if path.exists() else None
    )
    return int(found[1]) if found else None
