"""Making a corpus from recordings with a teacher, and finding the wrong transcripts in one."""

from asrkit.labelling._label import Labelling, check_labelling, label
from asrkit.labelling._review import ReviewPage
from asrkit.labelling._suspects import Suspect, rank_transcripts

__all__ = ["ReviewPage", "label", "rank_transcripts"]
