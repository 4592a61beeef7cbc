import pytest

from asrkit._left_out import Cause, TooMuchSkippedError, check_left_out


def test_a_share_within_the_limit_is_reported(caplog):
    check_left_out("a.csv", [Cause(1, "unreadable"), Cause(0, "silent")], total=10)
    assert caplog.messages == ["a.csv: left out 1 of 10 utterances (10.0%): 1 unreadable."]


def test_past_the_limit_the_error_gives_the_place_each_cause_and_the_setting():
    causes = [Cause(1, "unreadable"), Cause(2, "too long", "cut them")]
    with pytest.raises(TooMuchSkippedError) as raised:
        check_left_out("a.txt", causes, total=20, what="lines")
    assert str(raised.value).splitlines() == [
        "a.txt: 3 of 20 lines (15.0%) would be left out.",
        "  2 too long. To keep them: cut them.",
        "  1 unreadable. To keep them: fix or remove those entries.",
        "The limit is 10%. To go on without them, raise --max-skipped-share.",
    ]


def test_no_limit_allows_leaving_out_everything():
    with pytest.raises(TooMuchSkippedError, match=r"those entries\.$"):
        check_left_out("a.csv", [Cause(4, "unreadable")], total=4, max_share=1)
