import dataclasses
import itertools
import random
import unicodedata

import pytest
import srt
import webvtt

from asrkit.errors import ConfigError
from asrkit.inference import Segment, Transcript, Word
from asrkit.inference._segments import join_words
from asrkit.inference._subtitles import phrases, untimed_phrases
from asrkit.inference._transcript import without_word_times

TEXTS = {
    "english": "Mr. Quilter is the apostle of the middle classes, and we are glad to welcome his gospel. "
    "Yes. Nor is Dr. J. R. Smith's manner less interesting than his matter! Is it?",
    "bare": "HE TELLS US THAT AT THIS FESTIVE SEASON OF THE YEAR WITH CHRISTMAS AND ROAST BEEF LOOMING",
    "french": "Il a dit : « Où allez-vous ? » et puis il est parti sans attendre la réponse.",
    "malayalam": "കേരളത്തിലെ ഏറ്റവും വലിയ നഗരങ്ങളിലൊന്നായ കൊച്ചിയിൽ ഇന്ന് മഴ പെയ്തുകൊണ്ടിരിക്കുകയാണ്.",
    "korean": "오늘은 날씨가 좋아서 친구들과 함께 공원에 산책을 하러 갔습니다.",
    "chinese": "今|天|天|气|很|好，|我们|一起|去|公园|散|步|吧。|你|觉得|怎么|样？",
    "japanese": "今日|は|天気|が|いい|ので、|ちょ|っと|コ|ー|ヒ|ー|を|飲|み|に|行き|ま|し|ょう。",
    "thai": "วัน|นี้|อ|า|ก|า|ศ|ดี|ม|า|ก เ|ร|า|ไ|ป|เ|ดิ|น|เ|ล่|น|ที่|ส|ว|น|กั|น",
    "long": "see https://example.org/a/very/long/address/that/no/line/can/ever/hold/in/one/piece today",
}


def tokens(text):
    """Each token, and whether it is attached. A bar parts tokens that have no space between them."""
    return [(token, place > 0) for word in text.split() for place, token in enumerate(word.split("|"))]


def spoken(text, pace=0.3, pauses=None):
    """A transcript, with `pauses` before the tokens at those places."""
    words, time = [], 0.0
    for place, (token, attached) in enumerate(tokens(text)):
        time += (pauses or {}).get(place, 0.0)
        words.append(Word(token, round(time, 3), round(time := time + pace, 3), 1.0, attached))
    return Transcript(join_words(words), time + 2, tuple(words), tuple(phrases(words)))


def read(transcript, **layout):
    """Start, end and lines of each cue, by an independent parser."""
    return [
        (cue.start.total_seconds(), cue.end.total_seconds(), cue.content.split("\n"))
        for cue in srt.parse(transcript.as_srt(**layout))
    ]


def lines(transcript, **layout):
    return [cue[2] for cue in read(transcript, **layout)]


def columns(line):
    return len(line) + sum(unicodedata.east_asian_width(letter) in ("W", "F") for letter in line)


def letters(text):
    return "".join(text.split())


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("times", ["words", "segments", "whole"])
def test_no_text_is_lost_limits_are_kept_and_no_cues_overlap(kind, times):
    for seed in range(8):
        rng = random.Random(seed)
        text = " ".join([TEXTS[kind]] * rng.randint(1, 3))
        pauses = {rng.randrange(60): rng.choice([0.3, 1.0, 3.0, 40.0]) for _ in range(rng.randrange(8))}
        result = spoken(text, rng.choice([0.0, 0.05, 0.3, 0.9, 9.0]), pauses)
        if times == "whole":
            segments = tuple(untimed_phrases(result.words, 0.0, result.seconds))
            result = dataclasses.replace(result, segments=segments)
        result = result if times == "words" else without_word_times(result)
        assert letters("".join(segment.text for segment in result.segments)) == letters(result.text)
        segments = [dataclasses.replace(each, starts_turn=rng.random() < 0.2) for each in result.segments]
        result = dataclasses.replace(result, segments=tuple(segments))

        most, rows = rng.choice([2, 9, 20, 42, 42, 90]), rng.choice([1, 2, 2, 3])
        cues = read(result, max_line_width=most, max_lines=rows)
        shown = [line for _, _, cue in cues for line in cue]
        assert letters("".join(shown)) == letters(result.text)
        assert all(line in result.text and 0 < columns(line) <= most for line in shown)
        assert all(len(cue) <= rows and 0 < round(end - start, 3) <= 7 for start, end, cue in cues)
        assert all(one[1] <= other[0] for one, other in itertools.pairwise(cues))


@pytest.mark.parametrize("seed", range(30))
def test_at_a_speakers_pace_cues_are_long_enough_in_time_and_no_orphans(seed):
    rng = random.Random(seed)
    words = rng.choices(f"{TEXTS['english']} {TEXTS['bare'].lower()}".split(), k=rng.randint(5, 60))
    pauses = {rng.randrange(60): rng.uniform(0, 1.5) for _ in range(6)}
    result = spoken(" ".join(words), rng.uniform(0.25, 0.5), pauses)
    remaining = list(result.words)
    for start, end, cue in read(result):
        own = [remaining.pop(0) for _ in " ".join(cue).split()]
        assert len(own) > 1 and round(end - start, 3) >= 1
        assert abs(start - own[0].start) <= 0.501 and own[-1].end <= end + 1e-3


@pytest.mark.parametrize("title", ["Mr.", "Mrs.", "Dr.", "J.", "MISTER", "Sra.", '"Prof.'])
def test_a_title_stays_with_its_name(title):
    for before in range(2, 22):
        result = spoken(
            f"{'word ' * before}{title} Smith came home late that night.", pauses={before + 1: 0.9}
        )
        assert not any(line.endswith(title) for cue in lines(result) for line in cue)
        assert not any(segment.text.endswith(title) for segment in result.segments)


def test_lines_and_cues_break_at_phrases():
    text = "When we came home, the dog had eaten all of it. She put the empty plate on the table in the hall."
    assert lines(spoken(text)) == [
        ["When we came home,", "the dog had eaten all of it."],
        ["She put the empty plate", "on the table in the hall."],
    ]


def test_without_punctuation_pauses_mark_the_phrases():
    text = "we waited there all morning long nobody ever came back home again so everyone just gave up hope"
    assert lines(spoken(text, pauses={6: 0.4, 12: 0.6})) == [
        ["we waited there all morning long", "nobody ever came back home again"],
        ["so everyone just gave up hope"],
    ]


@pytest.mark.parametrize("kind", ["chinese", "japanese", "thai", "malayalam", "french"])
@pytest.mark.parametrize("timed", [True, False])
def test_no_line_strands_a_mark(kind, timed):
    result = spoken(TEXTS[kind], 0.15)
    for most in range(14, 30):  # The widest text that cannot be parted is "allez-vous ? »".
        for line in itertools.chain(
            *lines(result if timed else without_word_times(result), max_line_width=most)
        ):
            assert line[0] not in "，。？、ーょっา?:»" and line[-1] not in "เไ«"
            assert not unicodedata.category(line[0]).startswith("M")


def test_a_sentence_ends_a_cue_in_any_script():
    assert lines(spoken(TEXTS["chinese"])) == [["今天天气很好，我们一起去公园散步吧。"], ["你觉得怎么样？"]]
    assert lines(spoken("मैं घर जा रहा हूँ। तुम कहाँ जा रहे हो?")) == [["मैं घर जा रहा हूँ।"], ["तुम कहाँ जा रहे हो?"]]


def test_a_lone_word_joins_a_neighbour_unless_a_long_pause_parts_them():
    assert lines(spoken("Yes. We can go there now.", pauses={1: 1.0})) == [["Yes. We can go there now."]]
    assert read(spoken("Yes. We can go there now.", pauses={1: 4.0}))[0] == (0, 1, ["Yes."])


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("change", [{"starts_turn": True}, {"language": "de"}])
def test_a_cue_ends_where_the_speaker_or_the_language_changes(timed, change):
    segments = Segment("are you sure", 0, 1.5), Segment("ja", 1.5, 2, **change)
    segments += (Segment("then let us go", 2, 4, starts_turn=True),)
    result = dataclasses.replace(spoken("are you sure ja then let us go", 0.5), segments=segments)
    assert read(result if timed else without_word_times(result)) == [
        (0, 1.5, ["are you sure"]),
        (1.5, 2.5, ["ja"]),  # It borrows from the next, which has time to spare.
        (2.5, 4, ["then let us go"]),
    ]


def test_a_brief_cue_at_the_end_starts_early_and_stays_within_the_recording():
    assert read(Transcript("Bye.", 10, (Word("Bye.", 9.4, 9.8, 1.0),))) == [(9, 10, ["Bye."])]


def test_a_wider_layout_regroups_the_words():
    result = spoken(f"{TEXTS['bare']} BEFORE US", 0.25)
    assert len(result.segments) == 2
    assert lines(result, max_line_width=100, max_lines=1) == [[result.text]]


def test_segments_keep_the_times_of_the_speech():
    result = spoken("We are here. Where are you now? Yes.", 0.4, {7: 3.0})
    assert [(each.text, each.start, each.end) for each in result.segments] == [
        ("We are here.", 0, 1.2),
        ("Where are you now?", 1.2, 2.8),
        ("Yes.", 5.8, 6.2),
    ]


@pytest.mark.parametrize("layout", [{"max_lines": 0}, {"max_line_width": -1}, {"max_line_width": 4.5}])
def test_an_impossible_layout_is_refused(layout):
    with pytest.raises(ConfigError, match=f"{next(iter(layout))} is"):
        spoken("").as_vtt(**layout)


def test_subtitles_keep_text_as_text():
    segments = Segment("<b> & --->", 0.5, 0.5), Segment("two", 3599.9996, 3605.25)
    result = Transcript("", 4000, segments=segments)
    assert result.as_srt() == (
        "1\n00:00:00,500 --> 00:00:01,500\n<b> & ->\n\n2\n01:00:00,000 --> 01:00:05,250\ntwo\n\n"
    )
    assert result.as_vtt() == (
        "WEBVTT\n\n00:00:00.500 --> 00:00:01.500\n&lt;b&gt; &amp; ---&gt;\n\n"
        "01:00:00.000 --> 01:00:05.250\ntwo\n\n"
    )
    assert len(webvtt.from_string(result.as_vtt())) == 2
