from asrkit.inference import Segment, Transcript, Word
from asrkit.inference._subtitles import phrases


def test_cues_end_at_pauses_at_sentences_and_when_full():
    timed = [("Yes.", 0), ("No", 0.5), ("wait", 1), *((f"w{n}", 5 + n / 2) for n in range(20))]
    cues = list(phrases([Word(text, start, start + 0.4, 1.0) for text, start in timed]))
    assert [(cue.start, cue.end, len(cue.text.split())) for cue in cues] == [
        (0, 0.4, 1),
        (0.5, 1.4, 2),
        (5, 11.9, 14),
        (12, 14.9, 6),
    ]


def test_subtitles_keep_text_as_text():
    result = Transcript(
        "", 4000, segments=(Segment("<b> & -->", 0.5, 0.5), Segment("two", 3599.9996, 3725.25))
    )
    assert result.as_srt() == (
        "1\n00:00:00,500 --> 00:00:00,501\n<b> & ->\n\n2\n01:00:00,000 --> 01:02:05,250\ntwo\n\n"
    )
    assert result.as_vtt() == (
        "WEBVTT\n\n00:00:00.500 --> 00:00:00.501\n&lt;b&gt; &amp; --&gt;\n\n"
        "01:00:00.000 --> 01:02:05.250\ntwo\n\n"
    )
