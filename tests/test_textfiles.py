import gzip
import random

import pytest
from hypothesis import given, settings, strategies as st

from asrkit import _textfiles
from asrkit._textfiles import read_lines, read_text
from asrkit.errors import CorpusError

LINE = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\n\x1a\ufeff"), max_size=20)


@settings(derandomize=True, deadline=None)
@given(
    lines=st.lists(LINE, max_size=4),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    zipped=st.booleans(),
)
def test_lines_survive_any_way_of_saving(tmp_path_factory, lines, ending, encoding, zipped):
    lines = ["first", *lines]
    data = "".join(line + ending for line in lines).encode(encoding)
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(gzip.compress(data) if zipped else data)
    assert list(read_lines(path)) == list(enumerate(lines, 1))


WESTERN = "“déjà” l’œuf coûte 3 €, ¿qué? Größe, hääyö, það, “CAFÉ”"


SENTENCES = {
    "cp1250 cs": "Děkuji, že jste přišli včas|Příští týden pojedeme do Brna|Můžete to prosím zopakovat",
    "cp1250 pl": "Dziękuję za szybką odpowiedź|Pociąg odjeżdża o ósmej|Proszę mówić trochę wolniej",
    "cp1250 hu": "Köszönöm a gyors választ|Holnap reggel esős idő várható|Ez a könyv nagyon egyszerű",
    "cp1250 hr": "Hvala vam što ste došli|Sutra će padati kiša|Možete li to ponoviti, molim",
    "cp1251 ru": "Спасибо за быстрый ответ|Поезд отходит в восемь часов|Повторите, пожалуйста, ещё раз",
    "cp1251 uk": "Дякую за швидку відповідь|Потяг вирушає о восьмій|Повторіть, будь ласка, її ім’я",
    "cp1251 bg": "Благодаря за бързия отговор|Влакът тръгва в осем часа|Моля, говорете по-бавно",
    "cp1252 de": "Vielen Dank für die Grüße|Der Zug fährt um zwölf Uhr|Können Sie das bitte wiederholen",
    "cp1252 fr": "Merci de la réponse|Le cœur a ses raisons, c’est sûr|Où est la fenêtre, s’il vous plaît",
    "cp1252 es": "Mañana lloverá en el norte|¿Dónde está la estación?|El niño tiene cinco años",
    "cp1252 pt": "Não sei onde fica a estação|Você pode repetir, por favor|As informações estão corretas",
    "cp1252 da": "Tak for det hurtige svar|Toget kører på lørdag|Vær sød at tale lidt højere",
    "cp1252 en": "I don’t know|It’s later than you think|She said “yes” and that’s all",
    "cp1254 tr": "Hızlı yanıtınız için teşekkürler|Yarın yağmur yağacak|Işığı açar mısınız lütfen",
}


@pytest.mark.parametrize("name", SENTENCES)
def test_a_table_in_a_windows_code_page_reads_unasked(tmp_path, name):
    sentences = random.Random(0).choices(SENTENCES[name].split("|"), k=200)
    text = "path;text\n" + "".join(f"clips/{row:04}.wav;{each}\n" for row, each in enumerate(sentences))
    (tmp_path / "a").write_bytes(text.encode(name.split()[0]))
    assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize("name", SENTENCES)
def test_capitals_and_a_few_words_are_read_right_or_refused(tmp_path, name):
    sentences = SENTENCES[name].split("|")
    table = "".join(f"{row}.wav;{each}\n" for row, each in enumerate(67 * sentences)).upper()
    for text in table, *(f"{each}\n" for each in sentences):
        (tmp_path / "a").write_bytes(text.encode(name.split()[0]))
        try:
            assert read_text(tmp_path / "a") == text
        except CorpusError as error:
            assert "--encoding" in str(error)


@pytest.mark.parametrize("plain_lines", [0, 3000])
def test_the_code_page_shows_anywhere_in_the_file(tmp_path, monkeypatch, plain_lines):
    monkeypatch.setattr(_textfiles, "_BLOCK_BYTES", 1000)
    text = "plain\n" * plain_lines + "Un café, s’il vous plaît. Il est déjà fermé"
    (tmp_path / "a").write_bytes(text.encode("cp1252"))
    assert read_text(tmp_path / "a") == text + "\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_sample_may_end_inside_a_character(tmp_path, monkeypatch, encoding):
    text = "ok 你好 😀 café\n" * 20
    (tmp_path / "a").write_bytes(text.encode(encoding))
    for size in range(40, 80, 2):
        monkeypatch.setattr(_textfiles, "_BLOCK_BYTES", size)
        assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1254", "ışık ağacı şöyle"),
        ("cp1250", "dobrý den, děkuji, příliš"),
        ("gbk", "你好世界"),
        ("utf-16-le", WESTERN),
        ("utf-32", WESTERN),
    ],
)
def test_any_other_encoding_by_name(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a", encoding=encoding) == text + "\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SENTENCES["cp1251 ru"].upper().encode("cp1251"), "unsure: perhaps koi8.*--encoding"),
        ("très bien".encode("cp1252"), "unsure.*cp1252.*--encoding"),
        (SENTENCES["cp1252 de"].encode("mac-roman"), "unsure.*--encoding"),
        ("déjà\n".encode() * 3 + "déjà".encode("cp1252"), "line 4: holds bytes that are not utf-8"),
        ("plain text".encode("utf-16-le"), "--encoding"),
        ("abc".encode("utf-16")[:-1], "--encoding"),
        (b"a long first line\nsecond\0 line, which goes on", "line 2: holds a NUL"),
        (gzip.compress(b"text" * 100)[:-9], "truncated or damaged"),
    ],
    ids=range(8),
)
def test_what_would_be_misread_is_refused(tmp_path, data, message):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(CorpusError, match=message):
        read_text(tmp_path / "a")


def test_limits_and_missing_files(tmp_path, monkeypatch):
    with pytest.raises(CorpusError, match="No such file"):
        read_text(tmp_path / "a")
    (tmp_path / "a").write_bytes(gzip.compress(b"a" * (_textfiles.MAX_LINE_CHARACTERS + 1)))
    with pytest.raises(CorpusError, match="line 1: is longer than the limit"):
        read_text(tmp_path / "a")
    monkeypatch.setattr(_textfiles, "MAX_TEXT_CHARACTERS", 10)
    (tmp_path / "a").write_text("line\n" * 3)
    with pytest.raises(CorpusError, match="limit of 10 characters"):
        read_text(tmp_path / "a")
