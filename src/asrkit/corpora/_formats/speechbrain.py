"""SpeechBrain's JSON: one object, from each utterance's id to its fields. Its CSV is a table."""

from collections.abc import Iterator

from asrkit.corpora._fields import Row
from asrkit.corpora._jsonfiles import read_objects
from asrkit.corpora._rows import RowReader
from asrkit.corpora._utterance import Problem, RowError

_SEGMENT_KEYS = {"file": "wav", "start": "start_sample", "stop": "stop_sample"}


class SpeechBrainReader(RowReader):
    def rows(self) -> Iterator[Row | Problem]:
        for place, utterances in read_objects(self.path, self.options.encoding):
            if isinstance(utterances, RowError):
                yield utterances.problem(place, place)
                continue
            for name, fields in utterances.items():
                own_place = f"{self.path}, entry {name!r}"
                if not isinstance(fields, dict):
                    yield RowError("is not a JSON object").problem(name, own_place)
                    continue
                if isinstance(segment := fields.get("wav"), dict):
                    fields |= {_SEGMENT_KEYS.get(key, key): value for key, value in segment.items()}
                yield Row(own_place, tuple(fields), list(fields.values()), given={"id": name})
