"""Everything in a file is used as its format's owner uses it, or is reported with its place."""

import json
import random
import re

import numpy as np
import pytest

from asrkit.corpora import Problem, find_recordings, read_corpus
from asrkit.errors import AudioError, CorpusError
from tests.audio.signals import chirp, encode
from tests.corpora import writers
from tests.corpora.writers import json_lines, parquet_file, tar_file, write

CLIP = encode(chirp(0.1))


def outcomes(source, **options):
    """Each utterance's text; for a problem, "skipped" or "damage"."""
    entries = read_corpus(source, **options).entries()
    return [
        ("skipped" if entry.intended else "damage") if isinstance(entry, Problem) else entry.text
        for entry in entries
    ]


def subtitle_lines(kind, count):
    lines = ["WEBVTT", ""] if kind.endswith("vtt") else []
    for n in range(count):
        times = f"00:00:{n:02}.000 --> 00:00:{n:02}.900"
        label = {"srt": [str(n + 1)], "named.vtt": [f"cue-{n}"], "vtt": []}[kind]
        lines += [*label, times if kind.endswith("vtt") else times.replace(".", ","), f"w{n}a", f"w{n}b", ""]
    return lines


def damage(lines, chooser):
    """One slip of an editor, which leaves every word in the file."""
    at = chooser.randrange(1, len(lines))
    line = lines[at]
    slips = [
        ["", line],
        [" ", line],
        [f" {line} "],
        [line.replace("-->", chooser.choice(["->", "→", "-", ""]))],
    ]
    slips += [[line.replace("0", "O", 1)]] if "-->" in line else []
    slips += [[line[: len(line) // 2] + "\t" + line[len(line) // 2 :]]] if "{" in line else []
    slips += [[line + ","]] + ([] if re.search(r"w\d", line) else [[]])
    lines[at : at + 1] = chooser.choice(slips)


@pytest.mark.parametrize("kind", ["srt", "vtt", "named.vtt"])
def test_each_word_of_damaged_subtitles_is_in_its_cue_or_a_problem_is_near(tmp_path, kind):
    write(tmp_path / "a.wav", "")
    for seed in range(300):
        chooser, lines = random.Random(seed), subtitle_lines(kind, 4)
        damage(lines, chooser)
        entries = list(read_corpus(write(tmp_path / f"a.{kind[-3:]}", "\n".join(lines))).entries())
        reported = [int(entry.place.rpartition(" ")[2]) for entry in entries if isinstance(entry, Problem)]
        heard = {entry.audio.offset: entry.text for entry in entries if not isinstance(entry, Problem)}
        for number, line in enumerate(lines, 1):
            if word := re.search(r"w(\d)[ab]", line):
                is_used = word[0] in heard.get(int(word[1]), "")
                assert is_used or any(abs(number - place) <= 8 for place in reported), (seed, lines)
        for second, text in heard.items():
            assert set(re.findall(r"w(\d)", text)) == {str(int(second))}, (seed, lines)


@pytest.mark.parametrize("kind", ["jsonl", "csv", "tsv"])
def test_each_line_of_a_damaged_manifest_is_an_entry_with_its_place(tmp_path, kind):
    layout = {
        "jsonl": '{{"path": "{0}.wav", "text": "w{0}"}}',
        "csv": "{0}.wav,w{0}",
        "tsv": "{0}.wav\tw{0}",
    }[kind]
    for seed in range(100):
        chooser, lines = random.Random(seed), [layout.format(n) for n in range(5)]
        for _ in range(2):
            damage(lines, chooser)
        lines.insert(chooser.randrange(len(lines)), chooser.choice(['"w9', "# w9", "```w9", "w9"]))
        header = {"jsonl": layout.format(8), "csv": "path,text", "tsv": "path\ttext"}[kind]
        entries = read_corpus(write(tmp_path / "m", "\n".join([header, *lines]))).entries()
        by_line = {int(entry.place.rpartition(" ")[2]): entry for entry in entries}
        for number, line in enumerate(lines, 2):
            if word := re.search(r"w\d", line):
                entry = by_line[number]
                assert isinstance(entry, Problem) or word[0] in entry.text, (seed, lines)


def test_each_member_of_a_shuffled_shard_is_used_or_reported(tmp_path):
    layouts = [("u{}.wav", "u{}.txt"), ("v{}.mic.wav", "v{}.transcript.txt"), ("a.{}.wav", "a.{}.txt")]
    for seed in range(40):
        chooser, members, whole = random.Random(seed), [], {}
        for n in range(6):
            audio, text = (name.format(n) for name in chooser.choice(layouts))
            kept = chooser.sample([(audio, CLIP), (text, f"w{n}")], chooser.choice([1, 2, 2]) if n else 2)
            members += kept
            whole |= {audio: f"w{n}"} if len(kept) == 2 else {}
        chooser.shuffle(members)
        entries = list(read_corpus(tar_file(tmp_path / "a.tar", members)).entries())
        assert {
            each.audio.member.name: each.text for each in entries if not isinstance(each, Problem)
        } == whole
        assert len(entries) == 6


def test_a_transcript_for_labelling_keeps_the_words_of_faulty_cues(tmp_path):
    write(tmp_path / "a.wav", "")
    write(tmp_path / "a.vtt", "WEBVTT\n\n00:01.000 --> 00:0x.000\none\n\ntwo\n")
    assert find_recordings([tmp_path])[0].read_transcript(None).split() == ["one", "two"]


def as_jsonl(root, rows):
    return write(
        root / "m.json", json_lines({"audio_filepath": f"{n}.wav", **row} for n, row in enumerate(rows))
    )


def as_tar(root, rows):
    pairs = ([(f"{n}.wav", CLIP), (f"{n}.json", json.dumps(row))] for n, row in enumerate(rows))
    return tar_file(root / "a.tar", [member for pair in pairs for member in pair])


def as_nemo_tarred(root, rows):
    tar_file(root / "audio_0.tar", [(f"{n}.wav", CLIP) for n in range(len(rows))])
    return as_jsonl(root, rows).rename(root / "tarred_audio_manifest.json")


def as_cuts(root, rows):
    cuts = [writers.cut(str(n), 0, [{"text": row["text"]}]) | {"custom": row} for n, row in enumerate(rows)]
    return write(root / "cuts.jsonl", json_lines(cuts))


@pytest.mark.parametrize("writer", [as_jsonl, as_tar, as_nemo_tarred, as_cuts])
def test_rows_that_their_file_says_to_skip(tmp_path, writer):
    kept = [{"_skipme": mark} for mark in (False, "", 0, None)] + [
        {"source_lang": "en-US", "target_lang": "en"}
    ]
    skipped = [{"_skipme": mark} for mark in (True, "low rate", 1)]
    skipped += [{"source_lang": "de", "target_lang": "en"}, {"taskname": "ast"}]
    source = writer(tmp_path, [{"text": "x", **row} for row in kept + skipped])
    assert outcomes(source) == ["x"] * len(kept) + ["skipped"] * len(skipped)


def test_canarys_answer_is_the_transcript(tmp_path):
    rows = [{"answer": answer, "source_lang": "de", "target_lang": "de"} for answer in ("gute nacht", "na")]
    rows += [
        {"answer": "good night", "source_lang": "de", "target_lang": "en"},
        {"question": "?", "answer": "no"},
    ]
    rows += [{"sentence": "ja", "translation": "yes", "source_lang": "de", "target_lang": "en"}]
    assert outcomes(as_jsonl(tmp_path, rows)) == ["gute nacht", "damage", "skipped", "damage", "ja"]


def test_nemos_duration_may_be_rounded_but_not_much_shorter_than_the_file(tmp_path):
    durations = [3.4, 3.0, 3, 1000, 0, -1, None, 2.5]
    for number in range(len(durations)):
        write(tmp_path / f"{number}.wav", encode(chirp(3.4, 8000), 8000))
    source = as_jsonl(tmp_path, [{"text": "x", "duration": duration} for duration in durations])
    *whole, short = read_corpus(source)
    assert {len(entry.load(8000)) for entry in whole} == {27200}
    with pytest.raises(AudioError, match=r"7\.wav lasts 3.4 s.*`offset`.*--column end="):
        short.load()
    assert len(list(read_corpus(source, columns={"end": ""}))[-1].load(8000)) == 27200


@pytest.mark.parametrize(
    ("inner", "outer"),
    [
        ({"start_time": 2, "end_time": 3}, {"duration": 1}),
        ({"offset": 2, "duration": 1, "id": "other"}, {}),
        ({"start_ms": 2000}, {"end": 3}),
        ({"duration": 4, "sampling_rate": 8000}, {"offset": 2, "duration": 1}),
    ],
)
def test_times_inside_the_audio_object(tmp_path, inner, outer):
    clip = write(tmp_path / "a.wav", encode(chirp(4, 8000), 8000)).read_bytes()
    row = {"audio": {"path": "a.wav", **inner}, "sentence": "x", **outer}
    holding = row | {"audio": row["audio"] | {"bytes": clip}}
    for source in (
        write(tmp_path / "m.jsonl", json_lines([row])),
        parquet_file(tmp_path / "a.parquet", [row]),
        parquet_file(tmp_path / "b.parquet", [holding]),
    ):
        assert [(each.id, each.audio.offset, len(each.load(8000))) for each in read_corpus(source)] == [
            ("a", 2, 8000)
        ]


def test_unknown_times_inside_the_audio_object_can_be_named(tmp_path):
    rows = [{"audio": {"path": "a.wav", "from": start, "to": start + 1}, "text": "x"} for start in (1, 2)]
    source = write(tmp_path / "m.jsonl", json_lines(rows))
    with pytest.raises(CorpusError, match=r"differs in 'audio\.from', 'audio\.to'"):
        list(read_corpus(source))
    named = read_corpus(source, columns={"offset": "audio.from", "end": "audio.to"})
    assert [entry.audio.offset for entry in named] == [1, 2]


def test_class_numbers_and_samples_that_nothing_explains(tmp_path):
    source = parquet_file(tmp_path / "a.parquet", [{"audio": CLIP, "label": 7}])
    with pytest.raises(CorpusError, match="numbers of classes"):
        list(read_corpus(source))
    assert outcomes(source, columns={"text": "label"}) == ["7"]
    (tmp_path / "a.csv").write_text("file_name,label\na.wav,0\nb.wav,1\n")
    with pytest.raises(CorpusError, match="numbers of classes"):
        list(read_corpus(tmp_path / "a.csv"))
    rows = [{"audio": {"array": [0.5], "sampling_rate": rate}, "text": "x"} for rate in (8000, None)]
    with pytest.raises(AudioError, match="nothing gives the rate"):
        list(read_corpus(parquet_file(source, rows)))[1].load()


@pytest.mark.parametrize("times", [lambda x: {"start": x, "end": x + 1}, lambda x: [x, x + 1]])
def test_parquets_nested_times_do_not_give_each_row_the_whole_recording(tmp_path, times):
    rows = [{"path": "a.wav", "text": "x", "span": times(start)} for start in (0.0, 4.0)]
    with pytest.raises(CorpusError, match="shares its recording with an earlier row, and differs in 'span'"):
        list(read_corpus(parquet_file(tmp_path / "a.parquet", rows)))


def test_several_texts_of_one_sample_are_columns(tmp_path):
    members = [("a.wav", CLIP), ("a.txt", "Dr."), ("a.spoken.txt", "doctor")]
    source = tar_file(tmp_path / "a.tar", members)
    assert (outcomes(source), outcomes(source, columns={"text": "spoken"})) == (["Dr."], ["doctor"])
    (entry,) = read_corpus(tar_file(source, members[::2])).entries()
    assert "no transcript among 'spoken'" in entry.reason


def test_the_sides_of_a_call_in_a_kaldi_folder(tmp_path):
    write(tmp_path / "call.wav", encode(np.full((80, 2), [0.25, -0.5])))
    write(tmp_path / "mono.wav", encode(np.full(80, 0.125)))
    mix = "sox call.wav -c 1 -t wav - |"
    write(tmp_path / "wav.scp", f"a call.wav\nb call.wav\nc mono.wav\nd {mix}\n")
    write(tmp_path / "text", "a x\nb x\nc x\nd x\n")
    assert outcomes(tmp_path) == ["damage", "damage", "x", "x"]
    write(tmp_path / "reco2file_and_channel", "a call A\nb call B\nc mono B\nd call A\n")
    assert [float(entry.load()[0]) for entry in read_corpus(tmp_path)] == [0.25, -0.5, 0.125, -0.125]


@pytest.mark.parametrize("writer", [writers.librispeech, writers.sidecar, writers.subtitles])
def test_a_tree_with_train_and_test_is_refused(tmp_path, writer):
    for name in "train-clean-100", "train-other-500":
        writer(tmp_path / "corpus" / name)
    assert len(list(read_corpus(tmp_path))) == 8
    writer(tmp_path / "corpus/test-clean")
    for source in tmp_path, tmp_path / "corpus":
        with pytest.raises(CorpusError, match=r"several splits \(test-clean, train-clean-100"):
            read_corpus(source)


def test_rows_above_the_header_are_no_titles(tmp_path):
    rows = [["Clips"], ["a.wav", "one"], ["path", "text"], ["z.wav", "two"]]
    for source in (
        write(tmp_path / "m.csv", writers.table(rows)),
        writers.workbook_file(tmp_path / "m.xlsx", A=rows),
    ):
        assert outcomes(source) == ["damage", "two"]


@pytest.mark.parametrize(
    ("names", "source", "missing"),
    [
        (["s-000.tar", "s-002.tar"], "s-{000..003}.tar", ["s-001.tar", "s-003.tar"]),
        (["s-000.tar", "s-002.tar"], "data.list", ["s-001.tar"]),
        (["s-000.tar", "s-002.tar"], "", ["s-001.tar"]),
        (["s-000.tar", "s-002.tar"], "s-*.tar", ["s-001.tar"]),
        (["s-000.tar", "s-002.tar"], "s-00[02].tar", []),
        (["s-1-of-3.tar", "s-3-of-3.tar"], "", ["s-2-of-3.tar"]),
        (["s-00001-of-00003.parquet"], "", ["s-00000-of-00003.parquet", "s-00002-of-00003.parquet"]),
        (["2019.tar", "2021.tar"], "", []),
    ],
)
def test_a_missing_shard_weighs_as_much_as_the_others(tmp_path, names, source, missing):
    for name in names:
        if name.endswith(".tar"):
            as_tar(tmp_path, [{"text": "x"}] * 3).rename(tmp_path / name)
        else:
            parquet_file(tmp_path / name, [{"audio": CLIP, "text": "x"}] * 3)
    if source == "data.list":
        write(tmp_path / source, "s-000.tar\ns-001.tar\ns-002.tar\n")
    entries = list(read_corpus(tmp_path / source).entries())
    places = [entry.place for entry in entries if isinstance(entry, Problem) and not entry.intended]
    assert places == [str(tmp_path / name) for name in missing for _ in range(3)]
    assert len(entries) == 3 * len(names + missing)


def test_nemos_first_shard_may_be_the_missing_one(tmp_path):
    (writers.nemo_tarred(tmp_path) / "audio_0.tar").unlink()
    assert outcomes(tmp_path) == ["damage", writers.ROWS[1].text, "damage", writers.ROWS[3].text]
