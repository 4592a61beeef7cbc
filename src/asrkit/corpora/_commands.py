"""The commands in Kaldi's and Lhotse's files. Those that only decode a file are understood; none is run."""

import os
import re
import shlex

from asrkit.corpora._utterance import RowError

_MAX_CHARACTERS = 4096
_FILE = r"(?P<file>[^-\s&()$`|;<>][^\s$`|;<>]*)"
_SOX_OUTPUT = r" (?:-t \w+|(?:-r|--rate) [\d.]+k?|(?:-c|--channels) 1|(?:-b|--bits) \d+|-e [\w-]+|-[sLRDG])"
_FFMPEG_QUIET = r" (?:-(?:v|loglevel|threads) \w+|-y|-nostdin|-nostats|-hide_banner|-vn)"
_FFMPEG_OUTPUT = (
    r" (?:-ar \d+k?|-ac 1|-ab \w+|-f (?:wav|flac)|-(?:acodec|c:a) pcm_\w+"
    r"|-map_channel 0\.0\.(?P<channel>\d+))"
)
# For each program: its arguments, and the number that it gives to the first channel.
_PROGRAMS = {
    "cat": (f" {_FILE}", 0),
    "flac": (rf"(?: (?:-[cds]+|--stdout|--decode|--silent))+ {_FILE}", 0),
    "sph2pipe": (rf"(?: -p| -f \w+| -c (?P<channel>[12]))* {_FILE}", 1),
    "sox": (
        rf"(?: -[qRDG]| -V\d?| -t (?:wav|flac|sph|mp3|ogg))* {_FILE}(?:{_SOX_OUTPUT})* -"
        r"(?: remix (?P<channel>[1-9]\d*))?(?: rate(?: -[vh])? [\d.]+k?| channels 1)*",
        1,
    ),
    "ffmpeg": (rf"(?:{_FFMPEG_QUIET})* -i {_FILE}(?:{_FFMPEG_QUIET}|{_FFMPEG_OUTPUT})* (?:-|pipe:1?)", 0),
}


def mixes_channels(command: str) -> bool:
    """Whether a command that `read_command` understands asks for the average of the channels."""
    return bool(re.search(r"\b(?:sox|ffmpeg) .* (?:-c|-ac|(?:--)?channels) 1\b", command))


def read_command(command: str) -> tuple[str, int | None]:
    """The file that a command would decode, and the channel, from 0, if it picks one."""
    command = command.strip().removesuffix("|").strip()
    refusal = RowError(
        f"the command `{command[:200]}` is never run; only {', '.join(_PROGRAMS)} are understood, "
        "and only where they do no more than convert one file. Convert the audio and list the files"
    )
    if len(command) > _MAX_CHARACTERS:
        raise refusal
    lexer = shlex.shlex(re.sub(r" 2> ?/dev/null$", "", command), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        program, *words = lexer
        pattern, first_channel = _PROGRAMS[os.path.basename(program)]
    except (ValueError, KeyError):
        raise refusal from None
    # A NUL stands for a space inside a word, so that spaces only part words.
    match = re.fullmatch(pattern, "".join(" " + word.replace(" ", "\0") for word in words))
    if not match:
        raise refusal
    channel = match.groupdict().get("channel")
    return match["file"].replace("\0", " "), None if channel is None else int(channel) - first_channel
