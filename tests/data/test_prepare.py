import errno
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from asrkit._cache import default_cache_dir
from asrkit.cli._prepare import prepare as prepare_command
from asrkit.corpora import Utterance
from asrkit.data import Shards, prepare
from asrkit.errors import AudioError, DataError
from asrkit.shards import _reader, _writer
from tests.data.tones import tone, write_corpus, write_tones


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.setattr(_writer, "SHARD_ENTRIES", 4)
    return write_tones(tmp_path / "corpus", 10)


def intercept_loads(monkeypatch, before):
    load = Utterance.load

    def intercepted(self, sample_rate):
        before(self)
        return load(self, sample_rate)

    monkeypatch.setattr(Utterance, "load", intercepted)


def flipped(content, position):
    changed = bytearray(content)
    changed[position] ^= 1
    return bytes(changed)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_16_bit_audio_and_any_text_come_back_exactly(tmp_path):
    pcm = [np.array([-32768, 32767, 0, 1], np.int16), np.arange(-900, 900, dtype=np.int16)]
    shards = prepare(write_corpus(tmp_path / "corpus", pcm, ["ёж 猫", ""]))
    assert (list(shards.ids), list(shards.texts)) == (["u0", "u1"], ["ёж 猫", ""])
    assert (shards.speakers[-1], shards.ids[1:], shards.samples.tolist()) == ("s1", ["u1"], [4, 1800])
    for index, expected in enumerate(pcm):
        np.testing.assert_array_equal(shards.audio(index), expected / np.float32(32768), strict=True)


@pytest.mark.parametrize("peak", [1e-6, 1.0, 7.5])
def test_float_audio_keeps_its_level_and_16_bits_of_precision(tmp_path, peak):
    audio = tone(500, 2000, peak)
    shards = prepare(write_corpus(tmp_path / "corpus", [audio], subtype="FLOAT"))
    np.testing.assert_allclose(shards.audio(0), audio, rtol=0, atol=peak / 60000)


def test_tensorflow_reads_the_shards_as_ordinary_tfrecords(manifest):
    import tensorflow as tf

    shards = prepare(manifest)
    files = sorted(map(str, shards.path.glob("*.tfrecord")))
    parsed = tf.io.parse_single_example(
        next(iter(tf.data.TFRecordDataset(files))),
        dict.fromkeys(["id", "audio"], tf.io.FixedLenFeature([], tf.string)),
    )
    assert (parsed["id"], len(parsed["audio"].numpy())) == (b"u0", 2 * shards.samples[0])
    examples = [tf.train.Example.FromString(r) for r in tf.data.TFRecordDataset(files).as_numpy_iterator()]
    assert (len(files), len(examples)) == (3, 10)
    for index, example in enumerate(examples):
        feature = example.features.feature
        strings = [feature[key].bytes_list.value[0].decode() for key in ("id", "text", "speaker")]
        assert strings == [f"u{index}", shards.texts[index], f"s{index % 3}"]
        assert feature["sample_rate"].int64_list.value == [16000]
        audio = (
            np.frombuffer(feature["audio"].bytes_list.value[0], "<i2") * feature["gain"].float_list.value[0]
        )
        np.testing.assert_array_equal(audio, soundfile.read(manifest.parent / f"u{index}.wav")[0])


def test_an_unchanged_corpus_is_not_decoded_again(manifest, monkeypatch, cache):
    first, loads = prepare(manifest), []
    intercept_loads(monkeypatch, loads.append)
    assert prepare(manifest).path == first.path
    assert prepare(first.path).content_hash == first.content_hash
    assert first.path.is_relative_to(cache)
    assert not loads


def test_edits_are_noticed(manifest, tmp_path):
    out = tmp_path / "out"
    first = prepare(manifest, out=out)
    (out / "notes.txt").write_text("mine")
    soundfile.write(manifest.parent / "u0.wav", tone(999, first.samples[0]), 16000)
    second = prepare(manifest, out=out, overwrite=True)
    np.testing.assert_allclose(second.audio(0), tone(999, first.samples[0]), atol=1e-4)
    manifest.write_text(manifest.read_text().splitlines()[0].replace('"a"', '"b"'))
    third = prepare(manifest, out=out, overwrite=True)
    assert list(third.texts) == ["b"]
    assert len({each.content_hash for each in (first, second, third)}) == 3
    assert len(list(out.glob("*.tfrecord"))) == 1
    assert (out / "notes.txt").read_text() == "mine"


def test_the_content_hash_survives_a_move_and_a_touch(manifest, tmp_path):
    first = prepare(manifest)
    moved = manifest.parent.rename(tmp_path / "moved")
    os.utime(moved / "u1.wav", (1, 1))
    second = prepare(moved / manifest.name)
    assert second.fingerprint != first.fingerprint
    assert second.content_hash == first.content_hash


def test_unreadable_files_are_listed(manifest, tmp_path, capsys, messages):
    (manifest.parent / "u2.wav").unlink()
    (manifest.parent / "u5.wav").write_text("not audio")
    with pytest.raises(DataError, match=r"(?s)2 of 10 entries.*u2\.wav: no such file.*--max-skipped-share"):
        prepare_command(manifest, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    prepare_command(manifest, out=tmp_path / "out", max_skipped_share=0.2)
    shards = Shards(capsys.readouterr().out.strip())
    assert [problem.id for problem in shards.problems] == ["u2", "u5"]
    assert "u5.wav" in shards.problems[1].reason
    assert len(shards) == 8
    assert "left out 2 of 10 entries" in messages.text


def test_the_command_fails_when_nothing_is_readable(manifest):
    for path in manifest.parent.glob("*.wav"):
        path.write_text("not audio")
    with pytest.raises(DataError, match="10 of 10 entries"):
        prepare_command(manifest, max_skipped_share=1)


def test_a_file_that_becomes_readable_is_taken_in(manifest, monkeypatch):
    def refuse(utterance):
        if utterance.id == "u3":
            raise AudioError("no decoder")

    with monkeypatch.context() as patch:
        intercept_loads(patch, refuse)
        assert len(earlier := prepare(manifest)) == 9
    assert len(prepare(manifest, retry_unreadable=False)) == 9
    assert len(prepare(manifest)) == 10
    assert len(prepare(earlier.path)) == 9  # A run may be using them.


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), DataError)],
)
def test_an_interrupted_run_looks_unfinished_and_continues(manifest, tmp_path, monkeypatch, fault, raised):
    out, write_text = tmp_path / "out", _writer.write_text

    def fail_at_the_third_shard(path, text):
        if path.name == "00002.jsonl":
            raise fault
        write_text(path, text)

    with monkeypatch.context() as patch, pytest.raises(raised):
        patch.setattr(_writer, "write_text", fail_at_the_third_shard)
        prepare(manifest, out=out)
    assert not contents(out)
    with pytest.raises(DataError, match="has not finished"):
        prepare(out)

    unbroken, loaded = prepare(manifest), []
    monkeypatch.setattr("asrkit.data._encoding._SIZE_SAMPLE", 0)
    intercept_loads(monkeypatch, lambda utterance: loaded.append(utterance.id))
    prepare(manifest, out=out)
    assert sorted(loaded) == ["u8", "u9"]
    assert contents(out) == contents(unbroken.path)


def test_a_corpus_that_changes_meanwhile_is_not_published(manifest, tmp_path, monkeypatch):
    intercept_loads(monkeypatch, lambda _: os.utime(manifest.parent / "u0.wav", (1, 1)))
    with pytest.raises(DataError, match="changed while"):
        prepare(manifest, out=tmp_path / "out")
    assert not contents(tmp_path / "out")


def test_processes_share_one_preparation_and_load_no_tensorflow(tmp_path):
    manifest = write_tones(tmp_path / "corpus", 200)
    script = (
        "import logging, sys; from asrkit.data import prepare; logging.basicConfig(level='INFO');"
        "print('ready', flush=True); input(); print(len(prepare(sys.argv[1])), 'tensorflow' in sys.modules)"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    workers = [subprocess.Popen([sys.executable, "-c", script, manifest], text=True, **pipes) for _ in "ab"]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 2
    for worker in workers:
        print(file=worker.stdin, flush=True)
    outputs, logs = zip(*(worker.communicate(timeout=60) for worker in workers), strict=True)
    assert outputs == ("200 False\n",) * 2
    assert "".join(logs).count("Preparing ") == 1


def test_out_never_destroys_what_it_finds(manifest, tmp_path):
    before = contents(manifest.parent)
    with pytest.raises(DataError, match="holds other files"):
        prepare(manifest, out=manifest.parent)
    with pytest.raises(DataError, match="is a file"):
        prepare(manifest, out=manifest)
    assert contents(manifest.parent) == before
    assert len(os.listdir(manifest.parent)) == len(before)

    other = prepare(write_tones(tmp_path / "other", 2), out=tmp_path / "out")
    with pytest.raises(DataError, match=r"holds the shards of .*other"):
        prepare(manifest, out=other.path)
    assert len(Shards(other.path)) == 2


def unmount(manifest):
    for number in range(4, 10):
        (manifest.parent / f"u{number}.wav").unlink()


CHANGES = {
    "audio not mounted": (unmount, {}, "6 of 10 utterances.*'u4'"),
    "audio cut": (lambda m: soundfile.write(m.parent / "u3.wav", tone(300, 99), 16000), {}, "1 of 10.*'u3'"),
    "rows removed": (lambda m: m.write_text(m.read_text().split("\n", 2)[2]), {}, "2 of 10.*'u0'"),
    "text edited": (lambda m: m.write_text(m.read_text().replace('"a"', '"b"')), {}, "1 of 10.*'u0'"),
    "another rate": (lambda m: None, {"sample_rate": 8000}, "at 16000 Hz, not at 8000 Hz"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_second_prepare_loses_nothing_unasked(manifest, tmp_path, name):
    (change, options, cause), out = CHANGES[name], tmp_path / "out"
    before = prepare(manifest, out=out).content_hash, contents(out), sorted(os.listdir(out))
    change(manifest)
    with pytest.raises(DataError, match=f"{cause}.*--overwrite"):
        prepare_command(manifest, out=out, max_skipped_share=1, **options)
    assert (contents(out), sorted(os.listdir(out))) == before[1:]
    prepare_command(manifest, out=out, max_skipped_share=1, overwrite=True, **options)
    assert Shards(out).content_hash != before[0]


def test_shards_that_hold_all_of_the_old_ones_replace_them(manifest, tmp_path):
    out, rows = tmp_path / "out", manifest.read_text()
    manifest.write_text(rows.split("\n", 3)[3])
    assert len(prepare(manifest, out=out)) == 7
    manifest.write_text(rows)
    assert len(prepare(manifest, out=out)) == 10
    whole = contents(out)
    (out / "index.bin").write_bytes(b"")
    prepare(manifest, out=out)
    assert contents(out) == whole
    (out / "index.bin").write_bytes(b"")
    unmount(manifest)
    with pytest.raises(DataError, match="holds damaged shards"):
        prepare(manifest, out=out)


def test_shards_with_languages_are_not_replaced_by_some_without(manifest, tmp_path):
    rows = manifest.read_text()
    manifest.write_text("".join(json.dumps(json.loads(x) | {"lang": "de"}) + "\n" for x in rows.splitlines()))
    prepare(manifest, out=tmp_path / "out")
    manifest.write_text(rows)
    with pytest.raises(DataError, match="10 of 10 utterances that are changed"):
        prepare(manifest, out=tmp_path / "out")


def test_a_long_recording_is_never_held_in_memory(tmp_path):
    import tensorflow as tf

    audio = np.resize(tone(300, 16000), 16000 * 720)
    manifest = write_corpus(tmp_path / "corpus", [audio], subtype="PCM_24")
    tracemalloc.start()
    shards = prepare(manifest)
    shards.verify()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < audio.nbytes / 2
    assert np.abs(shards.audio(0) - audio).max() < 1e-5
    (record,) = tf.data.TFRecordDataset(str(shards.file(0))).as_numpy_iterator()
    assert len(tf.train.Example.FromString(record).features.feature["audio"].bytes_list.value[0]) == 2 * len(
        audio
    )


def test_a_full_disk_is_named_before_writing(manifest, cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50_000))
    with pytest.raises(DataError, match=r"MB free.*data\.cache_dir"):
        prepare(manifest)
    assert not list(cache.rglob("*.tfrecord"))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("shard-00001.tfrecord", lambda content: content[:-9], "bytes instead of"),
        ("shard-00001.tfrecord", lambda content: flipped(content, 2000), "'u4' fails its checksum"),
        ("shard-00001.tfrecord", lambda content: flipped(content, 3), "'u4' fails its checksum"),
        ("shard-00002.tfrecord", lambda content: flipped(content, -1), "'u9' fails its checksum"),
        ("index.bin", lambda content: content[::-1], "checksum"),
        ("strings.bin", bytes.upper, "checksum"),
        ("shards.json", lambda content: content[:60], "cannot be parsed"),
    ],
)
def test_damage_is_named_and_the_cache_fixes_itself(manifest, name, damage, cause):
    folder = prepare(manifest).path
    whole = contents(folder)
    (folder / name).write_bytes(damage(whole[name]))
    with pytest.raises(DataError, match=f"{name} is damaged: .*{cause}"):
        prepare(folder)
    prepare(manifest)
    assert contents(folder) == whole


def test_a_large_folder_is_verified_again_only_after_a_change(manifest, monkeypatch):
    monkeypatch.setattr(_reader, "_ALWAYS_VERIFIED_BYTES", 0)
    shards = prepare(manifest)
    shards.verify()
    with monkeypatch.context() as patch:
        patch.setattr(Shards, "_example", lambda *_: pytest.fail("it was read again"))
        shards.verify()
    path, changed = shards.file(0), shards.file(0).stat().st_ctime_ns
    content = flipped(path.read_bytes(), 500)
    while path.stat().st_ctime_ns == changed:  # The clock of file times is coarse.
        path.write_bytes(content)
    with pytest.raises(DataError, match="'u0' fails its checksum"):
        shards.verify()


def test_a_shard_that_is_deleted_while_in_use_is_named(manifest):
    shards = prepare(manifest)
    shutil.rmtree(shards.path)
    for read in lambda: shards.audio(5), shards.verify:
        with pytest.raises(DataError, match=r"tfrecord was deleted or moved while it was in use\. Run again"):
            read()
    assert (shards.texts[5], shards.languages[5]) == ("abc ca", "")


def test_channels_that_cancel_are_repaired_and_named_at_every_use(tmp_path, messages):
    waveforms = [tone(300, 1800)[:, None] * gains for gains in ([1, 1], [1, -1], [-1, 1])]
    manifest = write_corpus(tmp_path / "corpus", waveforms)
    for corpus in manifest, manifest, tmp_path / "out":
        messages.clear()
        prepare(corpus, out=tmp_path / "out")
        (warning,) = [message for message in messages.messages if "channels cancel" in message]
        assert "2 of 3 utterances" in warning and "u1.wav" in warning
    np.testing.assert_allclose(Shards(tmp_path / "out").audio(1), tone(300, 1800), atol=1e-4)


def test_languages_are_kept_and_leave_the_content_hash_alone(manifest):
    plain = prepare(manifest)
    rows = list(map(json.loads, manifest.read_text().splitlines()))
    rows[1]["language"], rows[9]["language"] = "tr", "de"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    shards = prepare(manifest)
    assert list(shards.languages) == ["", "tr", *[""] * 7, "de"]
    assert shards.content_hash == plain.content_hash


def test_a_newer_format_or_another_rate_is_refused(manifest, tmp_path):
    shards = prepare(manifest, out=tmp_path / "out", sample_rate=8000)
    assert abs(2 * shards.samples - prepare(manifest).samples).max() <= 1
    with pytest.raises(DataError, match="8000 Hz, but 16000"):
        prepare(shards.path)
    path = shards.path / "shards.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    for corpus in shards.path, manifest:
        with pytest.raises(DataError, match="format version 2"):
            prepare(corpus, out=shards.path)


def test_the_default_cache_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("ASRKIT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert default_cache_dir() == tmp_path / "asrkit"
