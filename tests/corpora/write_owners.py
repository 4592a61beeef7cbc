"""Write `owners/`: tiny corpora from each format's own library, with what that library reads from them.

Run it in an environment of its own, with lhotse, datasets, webdataset, pysubs2 and soundfile:

    python tests/corpora/write_owners.py

The audio is synthetic: a level that rises by one step every 10 ms, so that any sample tells its own time.
"""

import io
import json
import os
import shutil
from pathlib import Path

import datasets
import lhotse
import numpy as np
import pyarrow.parquet
import pysubs2
import soundfile
import webdataset
from lhotse.kaldi import export_to_kaldi

RATE = 8000
TURNS = [(0.5, 3.0, "first turn"), (3.0, 3.5, "zweite Äußerung"), (4.0, 0.5, "yes"), (6.0, 3.0, "third turn")]


def flac(start, seconds, channels=1):
    steps = (np.arange(round(seconds * RATE)) + round(start * RATE)) // (RATE // 100) + 1
    file = io.BytesIO()
    soundfile.write(file, np.stack([steps, -steps][:channels], 1).astype(np.int16) * 16, RATE, format="FLAC")
    return file.getvalue()


def heard(text, samples):
    """A transcript, its audio's first sample, and its length."""
    samples = np.ravel(samples)
    return [text, round(float(samples[0]) * 32768), len(samples)]


def decoded(data):
    return soundfile.read(io.BytesIO(data))[0]


def write_lhotse():
    def corpus(name, channels):
        Path(f"{name}.flac").write_bytes(flac(0, 10, channels))
        recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file(f"{name}.flac")])
        supervisions = lhotse.SupervisionSet.from_segments(
            lhotse.SupervisionSegment(f"s{n}", name, start, seconds, n % channels, text, speaker="ab"[n % 2])
            for n, (start, seconds, text) in enumerate(TURNS)
        )
        cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
        alone = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
        return (
            recordings,
            supervisions,
            cuts,
            [heard(cut.supervisions[0].text, cut.load_audio()) for cut in alone],
        )

    recordings, supervisions, cuts, mono = corpus("mono", 1)
    recordings.to_file("lhotse_recordings.jsonl")
    supervisions.to_file("lhotse_supervisions.jsonl")
    export_to_kaldi(recordings, supervisions, "kaldi_mono")
    cuts.to_file("cuts_whole.jsonl")
    cuts.trim_to_supervisions().to_file("cuts_trimmed.jsonl")
    cuts.trim_to_supervisions(keep_overlapping=False).to_file("cuts_alone.jsonl")
    cuts.trim_to_supervisions(min_duration=5).to_file("cuts_with_context.jsonl")
    cuts.cut_into_windows(2.3).filter(lambda cut: cut.supervisions).to_file("cuts_windows.jsonl")
    expected = dict.fromkeys(
        [*map(str, Path().glob("cuts_*")), "lhotse_supervisions.jsonl", "kaldi_mono"], mono
    )

    recordings, supervisions, cuts, stereo = corpus("stereo", 2)
    cuts.to_file("stereo_cuts.jsonl")
    return expected | {"stereo_cuts.jsonl": stereo}


def write_datasets():
    features = {
        "audio": datasets.Audio(decode=False),
        "label": datasets.ClassLabel(names=[text for *_, text in reversed(TURNS)]),
        "language": datasets.ClassLabel(names=["en", "de"]),
    }
    table = pyarrow.table(
        {
            "audio": [
                {"bytes": flac(start, seconds), "path": f"{start}.flac"} for start, seconds, _ in TURNS
            ],
            "label": [features["label"].str2int(text) for *_, text in TURNS],
            "language": [0, 1, 0, -1],
        }
    )
    data = datasets.Dataset(table).cast(datasets.Features(features))
    data.to_parquet("datasets.parquet")
    rows = [heard(features["label"].int2str(row["label"]), decoded(row["audio"]["bytes"])) for row in data]
    return {"datasets.parquet": rows}


def write_webdataset():
    layouts = [("flac", "txt"), ("flac", "transcript.txt"), ("mic.flac", "txt"), ("mic.flac", "text")]
    with webdataset.TarWriter("webdataset.tar.gz", mtime=0) as shard:
        for number, (start, seconds, text) in enumerate(TURNS):
            audio_key, text_key = layouts[number]
            sample = {audio_key: flac(start, seconds), text_key: text, "meta.json": {"speaker": "ann"}}
            shard.write({"__key__": f"v1.0/u{number}", **sample})
    samples = webdataset.WebDataset("webdataset.tar.gz", shardshuffle=False)
    rows = [
        heard(sample[text].decode(), decoded(sample[audio]))
        for sample, (audio, text) in zip(samples, layouts, strict=True)
    ]
    return {"webdataset.tar.gz": rows}


def write_subtitles():
    subtitles = pysubs2.SSAFile()
    for start, seconds, text in TURNS:
        styled = r"{\i1}" + text.replace(" ", r"{\i0}\N")
        subtitles.append(pysubs2.SSAEvent(round(start * 1000), round((start + seconds) * 1000), styled))
    samples, expected = soundfile.read("mono.flac")[0], {}
    for name in "mono.srt", "mono.vtt":
        subtitles.save(name)
        expected[name] = [
            heard(
                cue.plaintext.replace("\n", " "), samples[cue.start * RATE // 1000 : cue.end * RATE // 1000]
            )
            for cue in pysubs2.load(name)
        ]
    return expected


if __name__ == "__main__":
    folder = Path(__file__).absolute().with_name("owners")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.chdir(folder)
    Path(".gitattributes").write_text("* -text linguist-generated\n")
    lhotse.fix_random_seed(0)
    expected = write_lhotse() | write_datasets() | write_webdataset() | write_subtitles()
    versions = {each.__name__: each.__version__ for each in (datasets, lhotse, webdataset)}
    written = {
        "versions": versions | {"pysubs2": pysubs2.VERSION},
        "expected": dict(sorted(expected.items())),
    }
    Path("expected.json").write_text(json.dumps(written) + "\n")
