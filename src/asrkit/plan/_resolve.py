"""From what is stated and from the facts, to every setting of a run. It reads and measures nothing."""

from asrkit.config import Stated
from asrkit.plan._draft import Draft, Plan
from asrkit.plan._facts import Facts
from asrkit.plan._finetuning import plan_finetuning
from asrkit.plan._from_scratch import plan_from_scratch
from asrkit.plan._length import plan_schedules

_DEV_SHARE, _MOST_DEV_SHARE, _FEWEST_IN_DEV = 0.05, 0.2, 60
_MOST_IN_DEV_ON_CPU, _MOST_IN_DEV_ON_GPU = 120, 1000
_FEWEST_TO_SPLIT = 5


def resolve(stated: Stated, facts: Facts) -> Plan:
    draft = Draft(stated)
    _precision(draft, facts)
    if facts.labelled:
        _dev(draft, facts)
    if stated.values.get("finetune.cache_frozen"):
        nothing_drawn = {"augment.frequency_masks": 0, "augment.time_masks": 0}
        draft.choose(nothing_drawn, "the output that finetune.cache_frozen keeps must not vary")
    if facts.start or facts.given_model == "trained":
        plan_finetuning(draft, facts)
    else:
        plan_from_scratch(draft, facts)
    plan_schedules(draft, facts)
    return draft.plan


def _precision(draft: Draft, facts: Facts) -> None:
    if draft.config.train.precision != "auto":
        return
    if facts.devices.has_bfloat16:
        draft.settle("train.precision", "bfloat16", "the GPUs have bfloat16 arithmetic")
    else:
        why = "these GPUs have no bfloat16 arithmetic" if facts.devices.gpus else "the run is on a CPU"
        draft.settle("train.precision", "float32", why)


def _dev(draft: Draft, facts: Facts) -> None:
    data = draft.config.data
    if not data.goes_without_dev and all(corpus.guard is not None for corpus in data.dev):
        most = _MOST_IN_DEV_ON_GPU if facts.devices.gpus else _MOST_IN_DEV_ON_CPU
        count = min(max(_DEV_SHARE * facts.utterances, _FEWEST_IN_DEV), most)
        share = float(f"{min(count / facts.utterances, _MOST_DEV_SHARE):.2g}")
        shares = [share if corpus.utterances >= _FEWEST_TO_SPLIT else 0.0 for corpus in facts.corpora]
        if any(shares):
            why = "no dev corpus but guards was given" if data.dev else "no dev corpus was given"
            draft.choose({"data.dev_share": share if all(shares) else shares}, why)
        else:
            draft.choose({"data.dev_share": None}, "there are too few utterances to hold any out as dev")
    if any(corpus.unit == "cer" for corpus in facts.corpora):
        draft.choose({"train.metric": "cer"}, "characters are scored, since the script has no spaces")
