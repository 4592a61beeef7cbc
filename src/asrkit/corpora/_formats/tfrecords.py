"""Other toolkits' TFRecords: TensorFlowASR, Tensor2Tensor and TensorFlow Datasets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from asrkit._textfiles import read_text
from asrkit.corpora._cursor import Scan, fetch
from asrkit.corpora._reader import Reader, ReadOptions
from asrkit.corpora._records import compression_of, read_records
from asrkit.corpora._remote import Location
from asrkit.corpora._sources import EmbeddedAudio, Samples
from asrkit.corpora._utterance import Entry, RowError, Utterance, name_after
from asrkit.errors import CorpusError
from asrkit.shards import Example

_DIALECTS = {
    "audio": "tensorflowasr_tfrecord",
    "waveforms": "tensor2tensor_tfrecord",
    "speech": "tfds_tfrecord",
}
_KEYS = {
    "audio": tuple(_DIALECTS),
    "text": ("transcript", "raw_transcript", "text", "sentence", "targets"),
    "id": ("utt_id", "id"),
    "speaker": ("speaker_id", "spk_id", "speaker", "client_id"),
    "language": ("language",),
}
_NO_RATE = (
    "nothing gives the rate of its samples. Give each record a `sample_rate`, "
    'or put a features.json beside the shards that holds, for example, {"sample_rate": 16000}'
)

Features = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Record:
    """A record whose feature `key` holds a file's bytes, or samples."""

    shard: Location
    compression: str
    number: int
    position: int
    key: str
    default_rate: int

    def __str__(self) -> str:
        return f"{self.shard}, record {self.number}"

    def read(self) -> bytes | Samples:
        if self.compression != "none":
            return fetch(
                self.position, _scan_audio, self.shard, self.compression, self.key, self.default_rate
            )
        position, content = next(
            _scan_audio(self.shard, "none", self.key, self.default_rate, self.position), (-1, b"")
        )
        if position != self.position:
            raise CorpusError("has changed since the corpus was listed.")
        return content


class TFRecordReader(Reader):
    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        super().__init__(paths, options)
        named = options.columns
        self._keys = {role: (named[role],) if role in named else keys for role, keys in _KEYS.items()}
        rate, features = _declared_rate(self.path.parent), self._first_example()
        audio = self._key(features, "audio")
        if audio is None and "frames" in features:
            raise CorpusError(
                f"{self.path}: these are Lingvo's records, which hold features (`frames`) and no audio. "
                "Give the corpus that they were made from."
            )
        if audio is None or (options.transcripts and self._key(features, "text") is None):
            raise CorpusError(
                f"{self.path}: found no {'transcript' if audio else 'audio'} among its features "
                f"({', '.join(sorted(features)) or 'none'}). Name them with the `columns` setting, "
                "as in {audio: wav, text: words}."
            )
        self.dialect = _DIALECTS.get(audio)
        self._default_rate = rate or (16000 if audio == "waveforms" else 0)  # Tensor2Tensor always resamples.
        if not (self._default_rate or _stated_rate(features) or features[audio].HasField("bytes_list")):
            raise CorpusError(f"{self.path}: {_NO_RATE}.")

    def entries(self) -> Iterator[Entry]:
        for shard, compression, number, position, data in self._records():
            name, place = f"{shard.name}-{number}", f"{shard}, record {number}"
            try:
                if data is None:
                    raise RowError("fails its checksum")
                features = _parse(data)
                audio_key, text_key, id_key, speaker_key, language_key = (
                    self._key(features, r) for r in _KEYS
                )
                name = _string(features, id_key) or name_after(_string(features, "path")) or name
                if audio_key is None or (text_key is None and self.options.transcripts):
                    raise RowError("has no audio" if audio_key is None else "has no transcript")
                if not _rate(features, self._default_rate) and not features[audio_key].HasField("bytes_list"):
                    raise RowError(_NO_RATE)
                audio = EmbeddedAudio(
                    Record(shard, compression, number, position, audio_key, self._default_rate)
                )
                speaker = _string(features, speaker_key).removeprefix(
                    "unknown" if speaker_key == "spk_id" else ""
                )
                text = _transcript(features[text_key]) if text_key else ""
                entry: Entry = Utterance(name, text, audio, speaker, place, _string(features, language_key))
            except RowError as error:
                entry = error.problem(name, place)
            except (DecodeError, ValueError, OverflowError) as error:
                entry = RowError(f"cannot be parsed ({error})").problem(name, place)
            yield entry

    def _first_example(self) -> Features:
        for shard, *_, data in self._records():
            if data is not None:
                try:
                    return _parse(data)
                except DecodeError as error:
                    raise CorpusError(f"{shard}: its records are not tf.train.Example messages.") from error
        raise CorpusError(f"{self.path}: has no record that passes its checksum. Copy it again.")

    def _key(self, features: Features, role: str) -> str | None:
        return next((key for key in self._keys[role] if key in features), None)

    def _records(self) -> Iterator[tuple[Location, str, int, int, bytes | None]]:
        for shard in self.paths:
            if (compression := compression_of(shard)) is None:
                raise CorpusError(f"{shard}: is missing, is not a TFRecord file, or is damaged at its start.")
            for number, (position, data) in enumerate(read_records(shard, compression), 1):
                yield shard, compression, number, position, data


def _scan_audio(shard: Location, compression: str, key: str, default_rate: int, start: int = 0) -> Scan:
    for position, data in read_records(shard, compression, start):
        try:
            features = _parse(data or b"")
            value, rate = _value(features[key]) if key in features else None, _rate(features, default_rate)
        except (RowError, DecodeError, ValueError, OverflowError):  # The listing reports this record.
            continue
        if value is not None:
            yield position, value if isinstance(value, bytes) else Samples(value, rate)


def _parse(data: bytes) -> Features:
    return Example.FromString(data).features.feature


def _value(feature: Any) -> bytes | np.ndarray:
    if feature.HasField("float_list"):
        return np.array(feature.float_list.value, np.float32)
    if feature.HasField("int64_list"):
        return np.array(feature.int64_list.value, np.int64)
    return b"".join(feature.bytes_list.value)


def _string(features: Features, key: str | None) -> str:
    value = _value(features[key]) if key is not None and key in features else b""
    return value.decode() if isinstance(value, bytes) else "".join(map(str, value[:1]))


def _stated_rate(features: Features) -> str:
    return _string(features, "sample_rate") or _string(features, "sampling_rate")


def _rate(features: Features, default: int) -> int:
    if not (stated := _stated_rate(features)):
        return default
    if (rate := int(float(stated))) <= 0:
        raise RowError(f"has a sample rate of {rate}")
    return rate


def _transcript(feature: Any) -> str:
    value = _value(feature)
    if isinstance(value, bytes):
        return b" ".join(feature.bytes_list.value).decode()
    ids = np.trim_zeros(value, "b")
    if ids.size and ids[-1] == 1 and ((ids[:-1] >= 2) & (ids[:-1] < 258)).all():
        text = bytes((ids[:-1] - 2).astype(np.uint8)).decode()
        if not re.search(r"[\x00-\x08\x0e-\x1f]", text):  # Small subword ids would land here.
            return text
    raise RowError("its transcript is token ids, not text or UTF-8 bytes + 2 ending in 1")


def _declared_rate(folder: Location) -> int | None:
    """The rate in the descriptions that TensorFlow Datasets writes beside its shards."""
    paths = folder / "features.json", folder / "dataset_info.json"
    text = "".join(read_text(path) for path in paths if path.exists())
    found = re.search(r'"sample_?rate":\s*"?([1-9]\d{3,5})\b', text, re.IGNORECASE)
    return int(found[1]) if found else None
