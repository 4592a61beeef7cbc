import csv
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from asrkit.corpora import Problem, read_corpus
from asrkit.data import prepare
from asrkit.errors import AudioError, CorpusError, DataError
from tests.audio.signals import encode
from tests.corpora import writers
from tests.corpora.writers import ROWS, json_lines, write


def problems(source):
    return {entry.id: entry.reason for entry in read_corpus(source).entries() if isinstance(entry, Problem)}


@pytest.mark.parametrize("writer", writers.WRITERS)
def test_every_format_gives_the_same_utterances(tmp_path, writer):
    corpus = read_corpus(writer(tmp_path))
    entries = list(corpus.entries())
    assert writer.__name__.startswith(corpus.format)
    assert [(entry.id, entry.text) for entry in entries] == [(row.id, row.text) for row in ROWS]
    assert [entry.signature() for entry in corpus] == [entry.signature() for entry in entries]
    if writer.__name__ in ("librispeech", "common_voice", "kaldi", "lhotse", "tfds_tfrecord", "prepared"):
        assert [entry.speaker for entry in entries] == [row.speaker for row in ROWS]
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(lambda entry: entry.load(), entries[::-1] * 2))
    for samples, row in zip(loaded, ROWS[::-1] * 2, strict=True):
        np.testing.assert_array_equal(samples, row.samples / 32768)


@pytest.fixture(scope="module")
def content_hash(tmp_path_factory):
    root = tmp_path_factory.mktemp("reference")
    return prepare(writers.nemo(root), cache_dir=root).content_hash


@pytest.mark.parametrize("writer", writers.WRITERS)
def test_every_format_prepares_into_the_same_shards(tmp_path, writer, content_hash):
    assert prepare(writer(tmp_path), cache_dir=tmp_path / ".cache").content_hash == content_hash


def test_the_signature_follows_the_row_and_the_file(tmp_path):
    def signature(**changes):
        row = {"path": "a.wav", "text": "a", **changes}
        return next(iter(read_corpus(write(tmp_path / "m", json_lines([row]))))).signature()

    seen = [signature()]
    write(tmp_path / "a.wav", "x")
    seen += [signature(), signature(text="b"), signature(id="b"), signature(speaker="b"), signature(offset=1)]
    seen += [signature(language="de"), signature(channel=0)]
    os.utime(tmp_path / "a.wav", ns=(1, 1))
    seen.append(signature())
    assert len(set(seen)) == len(seen) and signature(duration=3) == seen[-1]


def test_ids_are_unique_and_text_is_folded(tmp_path):
    rows = [
        {"path": path, "text": " e\u0301\u00a0\t x\n"}
        for path in ("a/1.wav", "1#2.wav", "b\\1.wav", "1.flac")
    ]
    corpus = read_corpus(write(tmp_path / "m", json_lines(rows)))
    assert [(entry.id, entry.text) for entry in corpus] == [
        (name, "é x") for name in ("1", "1#2", "1#3", "1#4")
    ]


@pytest.mark.parametrize(
    "command",
    [
        "touch {marker} |",
        "sox a.wav -t wav - speed 0.9 |",
        "flac -cds a.flac | sox - -t wav - |",
        "flac -cds a.flac;touch {marker} |",
        "flac -cds $(touch {marker}) |",
        "flac -cds --skip=100 a.flac |",
        "sph2pipe -t 1:2 a.sph |",
        "sox a.wav -t wav - trim 1 2 |",
        "sox -r 8000 a.wav -t wav - |",
        "sox a.wav b.wav -t wav - |",
        "ffmpeg -ss 3 -i a.wav -f wav - |",
        "ffmpeg -i a.wav -af volume=2 -f wav - |",
        "cat a.wav b.wav |",
    ],
)
def test_commands_are_refused_by_name_and_never_run(tmp_path, command):
    command = command.format(marker=tmp_path / "ran")
    write(tmp_path / "wav.scp", f"a {command}\n")
    write(tmp_path / "text", "a hello\n")
    cut = writers.cut("a", 0, [{"text": "hello"}], command, "command")
    for source in tmp_path, write(tmp_path / "cuts.jsonl", json_lines([cut])):
        assert f"`{command[:-2]}` is never run" in problems(source)["a"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("command", "level"),
    [
        ("cat 'my call.wav'", 0.25),  # Kaldi takes the first channel.
        ("sox 'my call.wav' -r 16000 -c 1 -b 16 -e signed-integer -t wav -", -0.125),
        ("/usr/bin/sox -t wav my\\ call.wav -t wav - remix 2 rate 16k", -0.5),
        ("ffmpeg -v 8 -i 'my call.wav' -ar 16000 -ac 1 -acodec pcm_s16le -f wav - 2>/dev/null", -0.125),
        ("ffmpeg -nostdin -i 'my call.wav' -map_channel 0.0.0 -f wav pipe:1", 0.25),
    ],
)
def test_plain_pipes_are_read_directly(tmp_path, monkeypatch, command, level):
    monkeypatch.setenv("PATH", "")
    write(tmp_path / "my call.wav", encode(np.full((80, 2), [0.25, -0.5])))
    write(tmp_path / "wav.scp", f"a {command} |\n")
    write(tmp_path / "text", "a hello\n")
    assert [set(entry.load()) for entry in read_corpus(tmp_path)] == [{level}]


def test_audio_without_transcripts(tmp_path):
    sources = [
        writers.clips(tmp_path / "folder") and tmp_path / "folder",
        write(tmp_path / "folder.csv", "path\n" + "".join(f"folder/clips/{row.id}.wav\n" for row in ROWS)),
        write(tmp_path / "folder.txt", "".join(f"folder/clips/{row.id}.wav\n" for row in ROWS)),
        write(tmp_path / "m.jsonl", json_lines({"path": f"folder/clips/{row.id}.wav"} for row in ROWS)),
        write(tmp_path / "k/wav.scp", "".join(f"{row.id} ../folder/clips/{row.id}.wav\n" for row in ROWS)),
        writers.tar_file(tmp_path / "a.tar", [(f"{row.id}.wav", encode(row.samples)) for row in ROWS]),
        writers.parquet_file(
            tmp_path / "a.parquet", [{"id": r.id, "audio": encode(r.samples)} for r in ROWS]
        ),
    ]
    for source in sources:
        entries = read_corpus(source, transcripts=False).entries()
        assert [(entry.id, entry.text, len(entry.load())) for entry in entries] == [
            (row.id, "", len(row.samples)) for row in ROWS
        ]
        with pytest.raises(CorpusError):
            list(read_corpus(source))


def test_a_table_with_bars_beside_wavs_is_not_ljspeech(tmp_path):
    lines = [f"{row.id}|{row.text}|{path}\n" for row, path in writers.clips(tmp_path, "wavs")]
    corpus = read_corpus(write(tmp_path / "metadata.csv", "id|text|path\n" + "".join(lines)))
    assert [entry.text for entry in corpus] == [row.text for row in ROWS]


@pytest.mark.parametrize("quoting", [None, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_ljspeech_with_its_own_quotes_or_a_csv_writers(tmp_path, quoting):
    texts = ['"All of it."', 'he said "no', 'a "b" c', ""]
    rows = [
        (row.id, "as printed", text)
        for (row, _), text in zip(writers.clips(tmp_path, "wavs"), texts, strict=True)
    ]
    if quoting is None:
        content = "".join("|".join(row) + "|\n" for row in rows) + "||\n"
    else:
        content = writers.table(rows, delimiter="|", quoting=quoting)
    entries = read_corpus(write(tmp_path / "metadata.csv", content)).entries()
    assert [entry.text for entry in entries] == [*texts[:3], "as printed"]


def test_lhotse_halves_that_do_not_match(tmp_path):
    folder = writers.lhotse_supervisions(tmp_path)
    recordings = write(folder / "x_recordings_train.jsonl.gz", json_lines([{"id": "other", "sources": []}]))
    reasons = list(problems(recordings).values())
    assert len(reasons) == 5 and "has no recording rec" in reasons[0] and "no supervision" in reasons[-1]


def test_a_named_channel_is_not_mixed_with_the_other(tmp_path):
    write(tmp_path / "call.sph", encode(np.full((80, 2), [0.25, -0.5]), format="NIST"))
    write(tmp_path / "wav.scp", "b sph2pipe -f wav -p -c 2 call.sph |\n")
    write(tmp_path / "text", "b hello\n")
    cut = writers.cut("b", 0, [{"text": "hello"}], "call.sph", channel=1, channels=(0, 1))
    for source in tmp_path, write(tmp_path / "cuts.jsonl", json_lines([cut])):
        assert [set(entry.load()) for entry in read_corpus(source)] == [{-0.5}]


def test_kaldi_files_that_disagree(tmp_path):
    write(tmp_path / "wav.scp", "rec a.wav\npacked wav.ark:12\n")
    write(tmp_path / "segments", "a rec 1 -1\nb rec 2 1\nc gone 0 1\ne rec 0 1\nf packed 0 1\n")
    write(tmp_path / "text", "a\nb x\nc x\nd x\nf x\n")
    assert [(entry.id, entry.text, entry.audio.duration) for entry in read_corpus(tmp_path)] == [
        ("a", "", None)
    ]
    causes = {
        "b": "not after",
        "c": "no recording gone",
        "d": "no line",
        "f": "archive",
        "e": "no transcript",
    }
    assert {name: causes[name] in reason for name, reason in problems(tmp_path).items()} == dict.fromkeys(
        causes, True
    )
    write(tmp_path / "text", "a x\na y\n")
    with pytest.raises(CorpusError, match="text, line 2: a has another value on line 1"):
        problems(tmp_path)


def test_lhotse_cuts_that_would_be_misread(tmp_path):
    faster = writers.cut("faster", 0, [{"text": "x"}])
    faster["recording"]["transforms"] = [{"name": "Speed", "kwargs": {"factor": 1.1}}]
    cuts = [faster, {"id": "mixed", "tracks": []}, writers.cut("bare", 0, []), writers.cut("odd", 0, [3])]
    found = problems(write(tmp_path / "cuts.jsonl", json_lines(cuts)))
    assert re.search("Speed.*mixed.*no supervision.*not laid out", " ".join(found.values()))


def test_unpaired_files_in_a_folder_are_reported(tmp_path):
    writers.sidecar(tmp_path / "sidecar")
    (tmp_path / "sidecar/clips/1-1-0.txt").unlink()
    (tmp_path / "sidecar/clips/1-1-1.wav").unlink()
    assert list(problems(tmp_path / "sidecar")) == ["1-1-0", "1-1-1"]
    write(writers.librispeech(tmp_path / "libri") / "1/1/1-1-9.flac", "")
    assert list(problems(tmp_path / "libri")) == ["1-1-9"]


def test_sources_that_are_not_one_corpus(tmp_path):
    write(tmp_path / "two/dev.tsv", "")
    write(tmp_path / "two/train.tsv", "")
    write(tmp_path / "audio/a.wav", "")
    for source, message in [
        (tmp_path / "gone", "no such file"),
        (tmp_path / "two", r"several corpora \(dev.tsv, train.tsv\)"),
        (tmp_path / "two/dev.tsv", "is empty"),
        (tmp_path / "audio", "no transcripts.*`lhotse prepare`"),
        (tmp_path / "audio/a.wav", "is a recording"),
        (write(tmp_path / "header.csv", "path,text\n"), "lists no utterances"),
        (write(tmp_path / "sup.jsonl", json.dumps({"recording_id": "a", "channel": 0})), "not a cut"),
        ("nowhere://bucket/train.jsonl", "Protocol not known"),
    ]:
        with pytest.raises(CorpusError, match=message):
            list(read_corpus(source))


def test_tfrecords_without_audio_or_text(tmp_path):
    with pytest.raises(CorpusError, match=r"Lingvo.*`frames`.*no audio"):
        read_corpus(writers.tfrecords(tmp_path / "a", [{"uttid": "a", "transcript": "a", "frames": [0.5]}]))
    path = writers.tfrecords(tmp_path / "a", [{"wav": [0.5] * 80, "words": "hi", "sample_rate": [8000]}])
    with pytest.raises(CorpusError, match="sample_rate, wav, words"):
        read_corpus(path)
    (entry,) = read_corpus(path, columns={"audio": "wav", "text": "words"})
    assert (entry.id, entry.text, len(entry.load())) == ("a-1", "hi", 160)
    assert (
        "token ids" in problems(writers.tfrecords(path, [{"waveforms": [0.5], "targets": [900, 1]}]))["a-1"]
    )


def test_tfds_splits_are_not_merged_and_its_rate_is_read(tmp_path):
    pattern = writers.tfds_tfrecord(tmp_path)
    with pytest.raises(CorpusError, match=r"several corpora \(libri-test.tfrecord-\*"):
        read_corpus(tmp_path)
    (tmp_path / "features.json").unlink()
    with pytest.raises(CorpusError, match="nothing gives the rate of its samples"):
        read_corpus(pattern)
    write(tmp_path / "features.json", '{"speech": {"audio": {"sampleRate": "8000"}}}')
    assert len(next(iter(read_corpus(pattern))).load()) == 2 * len(ROWS[0].samples)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_truncated_shard_is_refused(tmp_path, compression):
    path = writers.tfrecords(
        tmp_path / "a", [{"waveforms": row.samples, "text": "a"} for row in ROWS], compression
    )
    data, last = path.read_bytes(), list(read_corpus(path))[-1]
    for size in len(data) - 3, len(data) // 2:
        with pytest.raises(CorpusError, match="truncated"):
            list(read_corpus(write(path, data[:size])))
    with pytest.raises(AudioError, match="record 4"):
        last.load()


def test_a_damaged_record_costs_only_itself(tmp_path):
    path = writers.tensor2tensor_tfrecord(tmp_path)
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    assert [entry.id for entry in read_corpus(write(path, data))] == [row.id for row in ROWS[1:]]
    assert list(problems(path).values()) == [f"{path}, record 1: fails its checksum."]


def test_real_samples(corpora):
    voices = list(read_corpus(corpora / "formats/common_voice/validated.tsv"))
    assert len(voices) == 12 and voices[2].text == 'He saw cinema as "plastic art in motion".'
    assert all(3 * 16000 < len(voice.load()) < 8 * 16000 for voice in voices)
    (russian,) = read_corpus(corpora / "formats/deepspeech/ru.csv")
    assert russian.text.endswith("должен был быть я") and len(russian.load()) == 90664
    assert len(list(read_corpus(corpora / "LibriSpeech/dev-clean"))) == 114


def test_the_quickstart_by_name(tmp_path):
    train, dev = (read_corpus(f"quickstart:{name}", cache_dir=tmp_path) for name in ("train", "dev"))
    assert train.path.is_relative_to(tmp_path) and len(list(train)) > len(list(dev)) > 0
    assert not {entry.speaker for entry in train} & {entry.speaker for entry in dev}
    assert prepare("quickstart:dev", cache_dir=tmp_path).source == str(dev.path)
    with pytest.raises(CorpusError, match="There are quickstart:train and quickstart:dev"):
        read_corpus("quickstart:test", cache_dir=tmp_path)


def test_a_prepared_folder_outlives_its_source(tmp_path):
    source = writers.librispeech(tmp_path / "source")
    write(source / "2/1/2-1-9.flac", "")
    out = prepare(source, out=tmp_path / "out").path
    shutil.rmtree(source)
    assert list(problems(out)) == ["2-1-9"]
    assert [len(entry.load(8000)) for entry in read_corpus(out)] == [len(row.samples) // 2 for row in ROWS]
    assert prepare(read_corpus(out), cache_dir=tmp_path).path == out

    subset = read_corpus(out, speakers=1)
    part = prepare(subset, cache_dir=tmp_path)
    assert part.path != out and len(part) == 2 and len(set(part.speakers)) == 1
    with pytest.raises(DataError, match="is the corpus itself"):
        prepare(subset, out=out)

    shard, first = out / "shard-00000.tfrecord", next(iter(read_corpus(out)))
    write(shard, shard.read_bytes().replace(ROWS[0].samples[:50].tobytes(), bytes(100)))
    with pytest.raises(AudioError, match="fails its checksum"):
        first.load()
