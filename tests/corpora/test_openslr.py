import hashlib
import io
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from asrkit.corpora import _openslr, read_corpus
from asrkit.errors import CorpusError
from tests.corpora.writers import ROWS, librispeech, write


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        site.requests.append(asked)
        start = asked if site.ranges else 0
        if self.path != "/resources/31/dev-clean-2.tar.gz" or start >= len(site.data):
            self.send_error(416 if start else 404)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(site.data) - start))
        self.end_headers()
        self.wfile.write(site.data[start:][: site.breaks.pop(0) if site.breaks else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    """OpenSLR on loopback."""

    def publish(*extra):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            archive.add(librispeech(tmp_path / "source"), "LibriSpeech/dev-clean-2")
            for member in extra:
                archive.addfile(member)
        site.data = data.getvalue()
        monkeypatch.setitem(_openslr.SUBSETS, "dev-clean-2", (31, hashlib.md5(site.data).hexdigest()))

    site = SimpleNamespace(
        requests=[], breaks=[], ranges=True, publish=publish, home=tmp_path / "corpora/LibriSpeech"
    )
    publish(tarfile.TarInfo("LibriSpeech/README.TXT"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.site = site
        monkeypatch.setenv("ASRKIT_OPENSLR_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ASRKIT_CORPORA", str(site.home.parent))
        monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / "cache/asrkit"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield site
        server.shutdown()


def fetch(name="dev-clean-2"):
    return [(entry.id, len(entry.load())) for entry in read_corpus(f"librispeech:{name}")]


def left(site):
    return [path.name for path in site.home.iterdir() if path.suffix != ".lock"]


WHOLE = [(row.id, len(row.samples)) for row in ROWS]


def test_several_readers_download_once(site):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fetch, ["dev-clean-2"] * 3)) == [WHOLE] * 3
    assert site.requests == [0] and left(site) == ["dev-clean-2"]


def test_a_local_copy_or_archive_needs_no_download(site):
    librispeech(site.home / "train-other-500")
    archive = write(site.home / "archive", site.data).rename(site.home / "dev-clean-2.tar.gz")
    assert fetch("train-other-500") == fetch() == WHOLE
    assert not site.requests and archive.exists()


def test_without_a_corpora_folder_it_goes_to_the_cache(site, tmp_path, monkeypatch):
    monkeypatch.delenv("ASRKIT_CORPORA")
    assert fetch() == WHOLE and (tmp_path / "cache/asrkit/corpora/LibriSpeech/dev-clean-2").is_dir()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_continues_in_the_next_run(site, ranges):
    site.breaks = [1000, 500, 0]
    with pytest.raises(CorpusError, match="Run again to continue"):
        fetch()
    assert left(site) == ["dev-clean-2.tar.gz.partial"]
    site.ranges = ranges
    assert fetch() == WHOLE and site.requests == [0, 1000, 1500, 1500]


def test_a_download_that_had_just_finished(site):
    write(site.home / "dev-clean-2.tar.gz.partial", site.data)
    assert fetch() == WHOLE and site.requests == [len(site.data)]


def test_a_wrong_checksum_leaves_nothing(site):
    site.data += b"x"
    with pytest.raises(CorpusError, match="not the published"):
        fetch()
    assert not left(site)


@pytest.mark.parametrize("name", ["LibriSpeech/dev-clean-2/../../outside", "{root}/outside", "link"])
def test_nothing_is_unpacked_from_an_unsafe_archive(site, tmp_path, name):
    member = tarfile.TarInfo(name.format(root=tmp_path))
    if name == "link":
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    site.publish(member)
    with pytest.raises(CorpusError, match="not a plain file"):
        fetch()
    assert "dev-clean-2" not in left(site) and not list(tmp_path.rglob("outside"))


def test_refusals(site, monkeypatch):
    with pytest.raises(CorpusError, match=r"Did you mean train-clean-100\?"):
        fetch("train_clean_100")
    with pytest.raises(CorpusError, match=r"resources/12/test-other\.tar\.gz: Not Found"):
        fetch("test-other")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    with pytest.raises(CorpusError, match="Make room"):
        fetch()
