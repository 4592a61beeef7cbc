import csv
import json
import unicodedata

import pytest
from hypothesis import given, settings, strategies as st

from asrkit.corpora import Problem, read_corpus
from asrkit.errors import CorpusError
from tests.audio.signals import chirp, encode
from tests.corpora.writers import json_lines, table, write

TEXTS = st.lists(st.text("ab é,;|\"'\\\t\n#0.你", max_size=12), min_size=1, max_size=5)
seeded = settings(derandomize=True, deadline=None, max_examples=150)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("manifests") / "manifest"

    def read(content, **options):
        entries = read_corpus(write(path, content), **options).entries()
        return [entry.reason if isinstance(entry, Problem) else (entry.id, entry.text) for entry in entries]

    return read


def expected(texts):
    return [(f"u{index}", " ".join(text.split())) for index, text in enumerate(texts)]


@seeded
@given(
    texts=TEXTS,
    order=st.permutations(range(3)),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Clips, by speaker"], []]]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_the_csv_module_writes(read, texts, order, delimiter, quoting, title, case, encoding):
    rows = [[case(name) for name in ("wav_filename", "duration", "transcript")]]
    rows += [[f"my clips\\u{index}.wav", "1,5", text] for index, text in enumerate(texts)]
    rows = [*title, *([row[index] for index in order] for row in rows), ["", "", ""]]
    assert read(table(rows, delimiter=delimiter, quoting=quoting).encode(encoding)) == expected(texts)


@seeded
@given(st.lists(st.text('ab ,"', max_size=8).filter(lambda text: '""' not in text), min_size=1, max_size=6))
def test_bare_quotes_in_common_voice_swallow_nothing(read, texts):
    lines = [f"s\tu{index}.mp3\t{text}\t2\t\n" for index, text in enumerate(texts)]
    assert read("client_id\tpath\tsentence\tup_votes\tage\n" + "".join(lines)) == expected(texts)


@seeded
@given(TEXTS, st.booleans(), st.sampled_from([None, 0, 2]))
def test_whatever_the_json_module_writes(read, texts, ascii, indent):
    rows = [{"text": text, "audio_filepath": f"u{index}.wav"} for index, text in enumerate(texts)]
    assert read(json.dumps(rows, ensure_ascii=ascii, indent=indent)) == expected(texts)
    assert read("\n".join(json.dumps(row, ensure_ascii=ascii, indent=indent) for row in rows)) == expected(
        texts
    )


@seeded
@given(
    st.sampled_from(["path,text,offset\n", "path\ttext\n", '{"path": "a.wav", "text": "a"}\n', "[{", ""]),
    st.lists(
        st.sampled_from([*',\t\n"{}[]:1-~', "a.wav", '"path"', '"text"', '"offset"', "null", "\\ud800"])
    ),
)
def test_junk_gives_entries_or_a_corpus_error(read, start, pieces):
    try:
        assert read(start + "".join(pieces))
    except CorpusError as error:
        assert "manifest" in str(error)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('path\ttext\nu0.wav\t"Yes, sir"\nu1.wav\tno\n', ["Yes, sir", "no"]),  # As Excel saves it.
        ('path\ttext\nu0.wav\t"Yes, sir"\nu1.wav\t"no\n', ['"Yes, sir"', '"no']),
        ('path\ttext\nu0\t"one\nu1\ttwo"\n', ['"one', 'two"']),
        ('path,text\nu0.wav,"one\nu1.wav,two"\n', ['"one', 'two"']),
        ('path\ttext\tnote\nu0.wav\t"one\ttwo"\n', ['"one']),
        ("sep=;\npath;text\n\nu0.wav;NA;\n;\npath;text\nu1.wav;null", ["NA", "null"]),
        (',path, text\n0,u0.wav, "a, b"\n', ["a, b"]),
        ('{"path": "u0.wav", "Text": 1.10}\n{"path": "u1.wav", "Text": ""}', ["1.10", ""]),
        ("path,start,text\nu0.wav,１．５,wide digits", ["wide digits"]),
    ],
)
def test_saved_by_people(read, content, texts):
    assert read(content) == expected(texts)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,text\nu0.wav,ok\nb.wav,one, two", "line 3: has 3 cells"),
        ("path,text,speaker\nu0.wav,ok,\nb.wav,one, two,", "line 3: has 4 cells"),
        ("path,size,text\nu0.wav,1,ok\nb.wav,two", "line 3: has 2 cells"),
        ("path,text\nu0.wav,ok\n,two", "line 3: has no audio path"),
        ("path\ttext\toffset\nu0.wav\tok\t1,5\nb.wav\tx\t1,500", "decimals or thousands"),
        ("path,text,offset\nu0.wav,ok,\nb.wav,x,soon", "its offset, 'soon', is not a number"),
        ("path,text\nu0.wav,ok\nfile://b.wav,x", "is a URL"),
        ('{"path": "u0.wav", "text": "ok"}\n{"path": "b.wav", "te', "line 2: is not valid JSON"),
        ('{"path": "u0.wav", "text": "ok"}\n{"path": "b.wav", "text": null}', "line 2: has no transcript"),
        ('{"path": "u0.wav", "text": "ok"}\n{"path": "b.wav", "text": ["a"]}', "is not text"),
        ('{"path": "u0.wav", "text": "ok"}\n{"path": "b.wav", "text": "", "offset": NaN}', "is not a number"),
        ('{"path": "u0.wav", "text": "ok"}\n' + "[" * 100_000, "nested too deeply"),
    ],
    ids=range(12),
)
def test_a_faulty_row_is_a_problem(read, content, cause):
    good, bad = read(content)
    assert good == ("u0", "ok") and cause in bad


@pytest.mark.parametrize(
    "line", ["// a note", "# a note", "```", '{"path": "b.wav", "text": "x"},', '{"text": "x",}']
)
def test_broken_json_is_reported_with_its_line(read, line):
    row = '{"path": "u0.wav", "text": "ok"}'
    bad, good = read(f"{line}\n{row}")
    assert good == ("u0", "ok") and "line 1: is not valid JSON" in bad
    with pytest.raises(CorpusError, match=r"line [34]: is not valid JSON"):
        read(f"[\n{row},\n{line}\n]")


def test_an_empty_start_is_the_whole_file_only_if_the_length_agrees(tmp_path):
    write(tmp_path / "a.wav", encode(chirp(2)))
    rows = [{"path": "a.wav", "text": "a", "offset": None, "duration": length} for length in (1.98, None, 1)]
    for manifest in json_lines(rows), "path,text,start,end\na.wav,a,,1.98\na.wav,a,,\na.wav,a,,1":
        *whole, part = read_corpus(write(tmp_path / "m", manifest)).entries()
        assert [len(entry.load()) for entry in whole] == [32000, 32000]
        assert "its start is empty, but it lasts 1 s of a recording of 2 s" in part.reason


def test_columns_by_name(read):
    content = "take,text,transcript,start\nu0.wav,raw,clean,noon\n"
    with pytest.raises(CorpusError, match="line 1: both 'text' and 'transcript'"):
        read(content)
    with pytest.raises(CorpusError, match="no column for the audio among 'take', 'text'"):
        read(content, columns={"text": "transcript"})
    with pytest.raises(CorpusError, match=r"the speaker \('who'\)"):
        read(content, columns={"audio": "take", "text": "text", "speaker": "who"})
    with pytest.raises(CorpusError, match="unknown role 'path'"):
        read(content, columns={"path": "take"})
    assert read(content, columns={"audio": "Take", "text": "transcript", "offset": ""}) == [("u0", "clean")]


def test_paths_start_at_the_manifest_then_the_working_folder(tmp_path, monkeypatch):
    names = [
        "lists/a b/near.wav",
        "work/far.wav",
        "lists/both.wav",
        unicodedata.normalize("NFD", "lists/é.wav"),
    ]
    paths = [write(tmp_path / name, "") for name in names]
    monkeypatch.chdir(write(tmp_path / "work/both.wav", "").parent)
    rows = [{"path": path, "text": ""} for path in (".\\a b\\near.wav", "far.wav", "both.wav", "é.wav")]
    write(tmp_path / "lists/m.jsonl", json_lines(rows))
    found = [entry.audio.path for entry in read_corpus("../lists/m.jsonl")]
    assert all(path.samefile(other) for path, other in zip(paths, found, strict=True))
