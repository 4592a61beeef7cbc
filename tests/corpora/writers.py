"""The same utterances, written as each toolkit writes them."""

import csv
import gzip
import io
import json
import tarfile
from typing import NamedTuple

import numpy as np

from asrkit.data import prepare
from tests.audio.signals import chirp, encode


class Row(NamedTuple):
    id: str
    seconds: float
    text: str
    pitch: int

    @property
    def samples(self):
        return (chirp(self.seconds, pitch=self.pitch) * 32768).astype(np.int16)

    @property
    def speaker(self):
        return self.id.split("-")[0]


ROWS = [
    Row("1-1-0", 0.5, "NA", 200),
    Row("1-1-1", 0.75, "007", 300),
    Row("2-1-0", 1.25, '"café", l’été; null', 400),
    Row("2-1-1", 1.0, "नमस्ते 你好", 500),
]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def clips(root, folder="clips"):
    for row in ROWS:
        write(root / folder / f"{row.id}.wav", encode(row.samples))
    return [(row, f"{folder}/{row.id}.wav") for row in ROWS]


def long_recording(root):
    write(root / "long.flac", encode(np.concatenate([row.samples for row in ROWS]), format="FLAC"))
    return zip(ROWS, np.cumsum([0, *(row.seconds for row in ROWS)]).tolist(), strict=False)


def librispeech(root):
    for speaker in "12":
        rows = [row for row in ROWS if row.speaker == speaker]
        write(root / speaker / f"1/{speaker}-1.trans.txt", "".join(f"{row.id} {row.text}\n" for row in rows))
        for row in rows:
            write(root / speaker / f"1/{row.id}.flac", encode(row.samples, format="FLAC"))
    return root


def nemo(root):
    rows = [{"audio_filepath": path, "duration": 9, "text": row.text} for row, path in clips(root)]
    return write(root / "manifest.json.gz", json_lines(rows))


def nemo_segments(root):
    rows = [
        {
            "id": row.id,
            "audio_filepath": "long.flac",
            "offset": start,
            "duration": row.seconds,
            "text": row.text,
        }
        for row, start in long_recording(root)
    ]
    return write(root / "manifest.txt", json_lines(rows))


def jsonl_array(root):
    rows = [{"audio": {"path": path}, "sentence": row.text} for row, path in clips(root)]
    return write(root / "rows.json", json.dumps(rows, indent=2))


def deepspeech(root):
    rows = [(path, 0, row.text) for row, path in clips(root)]
    return write(root / "train.csv", table([("wav_filename", "wav_filesize", "transcript"), *rows]))


def tensorflowasr(root):
    lines = [f"{root / path}\t{row.seconds}\t{row.text}\n" for row, path in clips(root)]
    return write(root / "transcripts.tsv", "PATH\tDURATION\tTRANSCRIPT\n" + "".join(lines))


def common_voice(root):
    rows = [(row.speaker, f"{row.id}.wav", "same", row.text, "") for row, _ in clips(root)]
    header = "client_id", "path", "sentence_id", "sentence", "segment"
    return write(root / "train.tsv", table([header, *rows], delimiter="\t"))


def table_segments(root):
    rows = [
        (
            row.text,
            row.id,
            "long.flac",
            str(start).replace(".", ","),
            str(start + row.seconds).replace(".", ","),
        )
        for row, start in long_recording(root)
    ]
    return write(
        root / "a.csv", table([("Text", "ID", "File", "Start (s)", "End (s)"), *rows], delimiter=";")
    )


def table_headerless(root):
    return write(root / "list.txt", "".join(f"{path}|{row.text}\n" for row, path in clips(root)))


def audiofolder(root):
    rows = [(path, row.text) for row, path in clips(root, "data")]
    return write(root / "metadata.csv", table([("file_name", "transcription"), *rows])).parent


def sidecar(root):
    for row, path in clips(root):
        write((root / path).with_suffix(".txt"), f"{row.text}\r\n".encode("utf-16"))
    write(root / "clips/._1-1-0.wav", "left by macOS")
    write(root / "clips/README.txt", "notes")
    return root


def kaldi(root):
    forms = ["{}", "flac -cds {} |", "/usr/bin/flac -c -d -s '{}' |", "../sph2pipe -f wav -p -c 1 {} |"]
    lines = [f"{row.id} {form.format(path)}\n" for (row, path), form in zip(clips(root), forms, strict=True)]
    write(root / "data/train/wav.scp", "".join(reversed(lines)))
    write(root / "data/train/utt2spk", "".join(f"{row.id} {row.speaker}\n" for row in ROWS))
    return write(root / "data/train/text", "".join(f"{row.id}\t{row.text}\n" for row in ROWS)).parent


def kaldi_segments(root):
    lines = [f"{row.id} rec {start} {start + row.seconds}\n" for row, start in long_recording(root)]
    write(root / "segments", "".join(lines))
    write(root / "text", "".join(f"{row.id} {row.text}\n" for row in ROWS))
    return write(root / "wav.scp", "rec long.flac\n")


def cut(name, start, supervisions, source="long.flac", type="file", channel=0, channels=(0,)):
    sources = [{"type": type, "channels": list(channels), "source": source}]
    return {
        "id": name,
        "start": start,
        "duration": 3.5 - start,
        "channel": channel,
        "supervisions": supervisions,
        "recording": {"id": "rec", "sources": sources, "sampling_rate": 16000, "duration": 3.5},
        "type": "MonoCut",
    }


def lhotse(root):
    def supervision(row, start):
        return {
            "id": row.id,
            "start": start,
            "duration": row.seconds,
            "text": row.text,
            "speaker": row.speaker,
        }

    (first, _), *rest = long_recording(root)
    cuts = [
        cut(first.id, 0, [supervision(first, 0)], "flac -cds long.flac", "command"),
        cut("rest", 0.25, [supervision(row, start - 0.25) for row, start in rest]),
    ]
    return write(root / "cuts.jsonl.gz", json_lines(cuts))


def tfrecords(path, examples, compression=""):
    import tensorflow as tf

    def feature(value):
        if isinstance(value, str | bytes):
            value = value.encode() if isinstance(value, str) else value
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
        if np.asarray(value).dtype.kind == "f":
            return tf.train.Feature(float_list=tf.train.FloatList(value=value))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=value))

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for example in examples:
            features = tf.train.Features(feature={key: feature(value) for key, value in example.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())
    return path


def tensorflowasr_tfrecord(root):
    rows = [
        {"path": f"/gone/{row.id}.flac", "audio": encode(row.samples), "transcript": row.text} for row in ROWS
    ]
    for shard, part in enumerate([rows[:3], [], rows[3:]]):
        tfrecords(root / f"train_{shard}.tfrecord", part, "GZIP")
    return root


def tensor2tensor_tfrecord(root):
    rows = [{"utt_id": row.id, "waveforms": row.samples / 32768, "raw_transcript": row.text} for row in ROWS]
    return tfrecords(root / "librispeech-train-00000-of-00001", rows)


def tensor2tensor_tfrecord_targets(root):
    rows = [
        {
            "utt_id": row.id,
            "waveforms": row.samples / 32768,
            "targets": [*(b + 2 for b in row.text.encode()), 1],
        }
        for row in ROWS
    ]
    return tfrecords(root / "librispeech-train", rows, "ZLIB")


def tfds_tfrecord(root):
    rows = [
        {"id": row.id, "speech": row.samples, "text": row.text, "speaker_id": [int(row.speaker)]}
        for row in ROWS
    ]
    tfrecords(root / "libri-train.tfrecord-00000-of-00001", rows)
    tfrecords(root / "libri-test.tfrecord-00000-of-00001", rows[:1])
    write(root / "features.json", '{"speech": {"audio": {"sampleRate": "16000"}}}')
    return root / "libri-train.*"


def tfds_tfrecord_flac(root):
    rows = [{"id": row.id, "speech": encode(row.samples, format="FLAC"), "text": row.text} for row in ROWS]
    return tfrecords(root / "libri-train.tfrecord-00000-of-00001", rows).parent


def parquet_file(path, rows, **options):
    import pyarrow
    import pyarrow.parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, **options)
    return path


def parquet(root):
    rows = [
        {
            "path": f"/gone/{row.id}.flac",
            "audio": {"bytes": encode(row.samples, format="FLAC"), "path": f"{row.id}.flac"},
            "sentence": row.text,
            "speaker_id": int(row.speaker),
        }
        for row in ROWS
    ]
    for shard, part in enumerate([rows[:3], rows[3:]]):
        parquet_file(
            root / f"data/train-0000{shard}-of-00002-{shard}b74b3ef9c3b56.parquet", part, row_group_size=2
        )
    write(root / "dataset_infos.json", '{"default": {"description": ""}}')
    return root


def parquet_paths(root):
    rows = [
        {"audio": {"bytes": encode(row.samples) if index % 2 else None, "path": path}, "text": row.text}
        for index, (row, path) in enumerate(clips(root))
    ]
    return parquet_file(root / "data/train", rows)


def parquet_samples(root):
    rows = [
        {"id": row.id, "audio": {"array": row.samples / 32768, "sampling_rate": 16000}, "text": row.text}
        for row in ROWS
    ]
    return parquet_file(root / "train-0.parquet", rows).with_name("train-*")


def parquet_segments(root):
    rows = [
        {"id": row.id, "file": "long.flac", "start": start, "end": start + row.seconds, "text": row.text}
        for row, start in long_recording(root)
    ]
    return parquet_file(root / "rows.parquet", rows)


def tar_file(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members:
            data, info = content.encode() if isinstance(content, str) else content, tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def tar(root):
    for shard, rows in enumerate([ROWS[:3], ROWS[3:]]):
        members = {}
        for row in rows:
            members[f"./{row.id}.flac"] = encode(row.samples, format="FLAC")
            members[f"./{row.id}.json"] = json.dumps(
                {"text": row.text, "speaker": row.speaker, "wav": "x.mp3"}
            )
        tar_file(root / f"shard-00{shard}.tar", members.items())
    return root / "shard-{000..001}.tar"


def tar_wenet(root):
    members = [[(f"{row.id}.txt", row.text), (f"{row.id}.wav", encode(row.samples))] for row in ROWS]
    for shard, pair in enumerate(members):
        tar_file(root / f"shards/shards_{shard}.tar.gz", pair)
    return write(root / "data.list", "".join(f"shards/shards_{shard}.tar.gz\n" for shard in range(len(ROWS))))


def tar_of_a_folder(root):
    members = [(f"clips/{row.id}.wav", encode(row.samples)) for row in ROWS[::-1]]
    members += [(f"clips/{row.id}.txt", row.text) for row in ROWS]
    return tar_file(root / "clips.tar.gz", [("clips/._1-1-0.wav", "left by macOS"), *members]).parent


def nemo_tarred(root):
    for shard in 0, 1:
        tar_file(
            root / f"audio_{shard}.tar", [(f"{row.id}.wav", encode(row.samples)) for row in ROWS[shard::2]]
        )
    rows = [
        {"audio_filepath": f"{row.id}.wav", "duration": row.seconds, "text": row.text, "shard_id": index % 2}
        for index, row in enumerate(ROWS)
    ]
    return write(root / "tarred_audio_manifest.json", json_lines(rows)).parent


def workbook_file(path, **sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def workbook(root):
    rows = [
        (row.id, "long.flac", start, start + row.seconds, row.text) for row, start in long_recording(root)
    ]
    clips = [["Clips"], [], ["ID", "File", "Start", "End", "Text"], *rows]
    return workbook_file(root / "clips.xlsx", Notes=[["Recorded in May"]], Clips=clips)


def subtitles(root):
    for row, path in clips(root):
        write(
            (root / path).with_suffix(".srt"), f"1\n00:00:00,000 --> 00:00:{row.seconds:06.3f}\n{row.text}\n"
        )
    return root


def subtitles_vtt(root):
    cues = [
        f"{row.id}\n00:{start:06.3f} --> 00:{start + row.seconds:06.3f} line:0\n<v Ann>{row.text}\n"
        for row, start in long_recording(root)
    ]
    return write(root / "long.en.vtt", "\n".join(["WEBVTT\n", *cues[:2], "NOTE checked\n", *cues[2:]]))


def speechbrain(root):
    rows = {
        row.id: {"wav": f"{{data_root}}/{path}", "length": 9, "words": row.text} for row, path in clips(root)
    }
    return write(root / "train.json", json.dumps(rows, indent=2))


def speechbrain_segments(root):
    rows = {
        row.id: {
            "wav": {
                "file": "long.flac",
                "start": int(start * 16000),
                "stop": int((start + row.seconds) * 16000),
            },
            "wrd": row.text,
        }
        for row, start in long_recording(root)
    }
    return write(root / "train.json", json.dumps(rows))


def speechbrain_csv(root):
    rows = [
        (
            row.id,
            row.seconds,
            "$data_root/long.flac",
            int(start * 16000),
            int((start + row.seconds) * 16000),
            row.text,
        )
        for row, start in long_recording(root)
    ]
    return write(root / "train.csv", table([("ID", "duration", "wav", "start", "stop", "wrd"), *rows]))


def wenet(root):
    rows = [
        {"key": row.id, "wav": "long.flac", "txt": row.text, "start": start, "end": start + row.seconds}
        for row, start in long_recording(root)
    ]
    return write(root / "data.list", json_lines(rows))


def ljspeech(root):
    lines = [f'{row.id}|"as printed|{row.text}\n' for row, _ in clips(root, "wavs")]
    return write(root / "metadata.csv", "".join(lines)).parent


def lhotse_supervisions(root):
    rows = [
        {
            "id": row.id,
            "recording_id": "rec",
            "start": start,
            "duration": row.seconds,
            "channel": 0,
            "text": row.text,
            "speaker": row.speaker,
        }
        for row, start in long_recording(root)
    ]
    write(root / "x_recordings_train.jsonl.gz", json_lines([cut("", 0, [])["recording"]]))
    return write(root / "x_supervisions_train.jsonl.gz", json_lines(rows)).parent


def prepared(root):
    return prepare(librispeech(root / "source"), out=root / "shards").path


WITHOUT_TENSORFLOW = [
    parquet,
    parquet_paths,
    parquet_samples,
    parquet_segments,
    tar,
    tar_wenet,
    tar_of_a_folder,
    nemo_tarred,
    workbook,
    subtitles,
    subtitles_vtt,
    speechbrain,
    speechbrain_segments,
    speechbrain_csv,
    wenet,
    ljspeech,
    lhotse_supervisions,
    librispeech,
    nemo,
    nemo_segments,
    jsonl_array,
    deepspeech,
    tensorflowasr,
    common_voice,
    table_segments,
    table_headerless,
    audiofolder,
    sidecar,
    kaldi,
    kaldi_segments,
    lhotse,
]
WRITERS = [
    *WITHOUT_TENSORFLOW,
    tensorflowasr_tfrecord,
    tensor2tensor_tfrecord,
    tensor2tensor_tfrecord_targets,
    tfds_tfrecord,
    tfds_tfrecord_flac,
    prepared,
]
