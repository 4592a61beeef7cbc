from ._alignment import align_ctc as align_ctc
from ._attention_beam import AttentionBeam as AttentionBeam
from ._beam import ranked as ranked
from ._ctc_prefix import CTCPrefixScorer as CTCPrefixScorer
from ._labels import Decoded as Decoded, Labels as Labels, unpack as unpack
from ._packing import pack as pack
from ._searches import (
    CTCSearches as CTCSearches,
    Searches as Searches,
    greedy_search as greedy_search,
    searches_for as searches_for,
)
from ._streaming import (
    stream_state as stream_state,
    stream_step as stream_step,
    streaming_obstacle as streaming_obstacle,
)
