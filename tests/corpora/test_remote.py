"""Corpora behind a URL: in fsspec's memory, and on a server that the test starts on the loopback address."""

import functools
import http.server
import shutil
import threading
import types
import uuid

import fsspec
import numpy as np
import pytest

from asrkit.config import load_config
from asrkit.corpora import _remote, read_corpus
from asrkit.data import prepare
from asrkit.errors import AudioError, CorpusError
from tests.audio.signals import chirp, encode
from tests.corpora import writers
from tests.corpora.writers import ROWS, json_lines, write


@pytest.fixture
def memory():
    """The URL of an empty folder."""
    url, system = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    system.mkdir(url)
    yield url
    system.rm(url, recursive=True)


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path`, with no ranges. `downloads` lists what it sent, `status` makes it fail.

    `busy` says, request by request, whether to answer 429.
    """

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.command == "GET":
                server.downloads.append(self.path)
            if next(server.busy, False):
                self.send_response(429)
                self.send_header("Retry-After", "7")
                return self.end_headers()
            return self.send_error(server.status) if server.status else super().send_head()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        server.url, server.downloads, server.status = f"http://127.0.0.1:{server.server_port}", [], None
        server.busy = iter(())
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def put(url, content):
    fsspec.filesystem("memory").pipe(url, content.encode() if isinstance(content, str) else content)
    return url


def assert_rows(url):
    entries = list(read_corpus(url).entries())
    assert [(entry.id, entry.text) for entry in entries] == [(row.id, row.text) for row in ROWS]
    for entry, row in zip(entries, ROWS, strict=True):
        np.testing.assert_array_equal(entry.load(), row.samples / 32768)


@pytest.mark.parametrize("writer", [writer for writer in writers.WRITERS if writer is not writers.prepared])
def test_every_format_from_memory_and_over_http(tmp_path, memory, server, writer):
    root = tmp_path / "my corpus"
    root.mkdir()
    source = str(writer(root)).removeprefix(str(root))
    for path in filter(lambda path: path.is_file(), root.rglob("*")):
        put(f"{memory}/{path.relative_to(root)}", path.read_bytes())
    assert_rows(memory + source)
    assert_rows(f"{server.url}/my%20corpus{source}")


def test_a_recording_is_downloaded_once_for_all_its_segments(tmp_path, server):
    url = f"{server.url}/{writers.nemo_segments(tmp_path).name}"
    shards = prepare(url)
    assert len(shards) == len(ROWS) and shards.source == url and prepare(url).path == shards.path
    assert sorted(path for path in server.downloads if "clips" not in path) == ["/long.flac", "/manifest.txt"]


def test_a_changed_file_is_noticed(tmp_path, memory):
    manifest = write(tmp_path / "m.jsonl", json_lines([{"path": f"{memory}/a.wav", "text": "x"}]))
    seen = []
    for pitch in 200, 300:
        put(f"{memory}/a.wav", encode(chirp(1, pitch=pitch)))
        (entry,) = read_corpus(manifest)
        seen += [entry.signature(), entry.load().tobytes()]
    assert len(set(seen)) == 4


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(_remote, "time", types.SimpleNamespace(sleep=waits.append))
    return waits


@pytest.mark.parametrize("answered", range(6))
def test_a_busy_server_is_asked_again(tmp_path, server, waits, answered):
    url = f"{server.url}/{writers.nemo_segments(tmp_path).name}"
    server.busy = iter([False] * answered + [True] * 4)
    assert_rows(url)
    assert set(waits) == {7}


def test_a_server_that_stays_busy_is_not_said_to_lack_the_file(server, waits):
    server.status = 429
    with pytest.raises(CorpusError, match=r"cannot be read.*429"):
        read_corpus(f"{server.url}/m.csv")
    assert waits == sorted(waits) and len(waits) == 5


@pytest.mark.parametrize(
    "writer", [writers.nemo, writers.librispeech, writers.kaldi, writers.tar, writers.parquet]
)
def test_chained_urls(tmp_path, memory, server, writer):
    root = tmp_path / "corpus"
    inner = str(writer(root)).removeprefix(str(root))
    shutil.make_archive(tmp_path / "flat", "zip", root)
    shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "corpus")
    put(f"{memory}/flat.zip", (tmp_path / "flat.zip").read_bytes())
    assert_rows(f"zip://{inner.lstrip('/')}::{memory}/flat.zip")
    assert_rows(f"zip://corpus{inner}::{tmp_path}/nested.zip")
    assert_rows(f"zip://corpus{inner}::simplecache::{server.url}/nested.zip")
    assert_rows(f"simplecache::{server.url}/corpus{inner}")


def test_a_local_manifest_names_audio_in_archives(tmp_path):
    writers.clips(tmp_path)
    archive = shutil.make_archive(tmp_path / "audio", "gztar", tmp_path, "clips")
    rows = [{"id": row.id, "path": f"tar://clips/{row.id}.wav::{archive}", "text": row.text} for row in ROWS]
    assert_rows(write(tmp_path / "m.jsonl", json_lines(rows)))


def test_faults_name_the_url(memory, server, waits):
    with pytest.raises(CorpusError, match=f"{server.url}/gone.csv: no such file"):
        read_corpus(f"{server.url}/gone.csv")
    put(f"{memory}/bad.wav", "not audio")
    for entry in read_corpus(put(f"{memory}/m.csv", "path,text\ngone.wav,x\nbad.wav,y")):
        with pytest.raises(AudioError, match=f"{memory}/{entry.id}.wav: "):
            entry.load()
    put(f"{memory}/shards/shards.json", "{}")
    with pytest.raises(CorpusError, match="must be local"):
        read_corpus(f"{memory}/shards")
    server.status = 503
    with pytest.raises(CorpusError, match=r"cannot be read.*503"):
        read_corpus(f"{server.url}/m.csv")


def test_a_config_takes_urls_patterns_and_encodings(tmp_path, memory):
    write(tmp_path / "shard-0.tar", "")
    dev = "[{path: 'shard-{0..1}.tar', encoding: cp1250}]"
    text = f"data:\n  train: {memory}/a.csv\n  dev: {dev}\nrun_dir: x"
    data = load_config(write(tmp_path / "c.yaml", text)).data
    assert data.train[0].path == f"{memory}/a.csv"
    assert (data.dev[0].path, data.dev[0].encoding) == (str(tmp_path / "shard-{0..1}.tar"), "cp1250")
