"""A file for each corpus format, and the table from a format's name to its reader."""

from asrkit.corpora._formats.json_lines import JsonLinesReader
from asrkit.corpora._formats.kaldi import KaldiReader
from asrkit.corpora._formats.lhotse import CutsReader, SupervisionsReader
from asrkit.corpora._formats.librispeech import LibriSpeechReader
from asrkit.corpora._formats.ljspeech import LJSpeechReader
from asrkit.corpora._formats.nemo_tarred import NemoTarredReader
from asrkit.corpora._formats.parquet import ParquetReader
from asrkit.corpora._formats.prepared import PreparedReader
from asrkit.corpora._formats.sidecar import SidecarReader
from asrkit.corpora._formats.speechbrain import SpeechBrainReader
from asrkit.corpora._formats.subtitles import SubtitlesReader
from asrkit.corpora._formats.table import TableReader
from asrkit.corpora._formats.tar import TarReader
from asrkit.corpora._formats.tfrecords import TFRecordReader
from asrkit.corpora._formats.workbook import WorkbookReader
from asrkit.corpora._reader import Reader

READERS: dict[str, type[Reader]] = {
    "jsonl": JsonLinesReader,
    "kaldi": KaldiReader,
    "lhotse": CutsReader,
    "lhotse_supervisions": SupervisionsReader,
    "librispeech": LibriSpeechReader,
    "ljspeech": LJSpeechReader,
    "nemo_tarred": NemoTarredReader,
    "parquet": ParquetReader,
    "prepared": PreparedReader,
    "sidecar": SidecarReader,
    "speechbrain": SpeechBrainReader,
    "subtitles": SubtitlesReader,
    "table": TableReader,
    "tar": TarReader,
    "tfrecord": TFRecordReader,
    "workbook": WorkbookReader,
}
