"""The settings for a model and a corpus. Its family's advice overrides this, and the user's, both."""

from collections.abc import Collection, Iterator

from asrkit.config import Config
from asrkit.finetuning._survey import Survey
from asrkit.pretrained import FAMILIES, Advice

_DEV_SHARE, _MOST_DEV_SHARE, _FEWEST_IN_DEV = 0.05, 0.2, 60
_MOST_IN_DEV_ON_CPU, _MOST_IN_DEV_ON_GPU = 120, 1000
_FRAMES_PER_CHARACTER = 2  # CTC over characters needs about as many, for repeats and fast speakers.
_TOP_BLOCKS = 4
_STYLE = ("tokenizer.case", "tokenizer.punctuation", "finetune.keep_style", "finetune.sentence_style")


def advise(survey: Survey, config: Config, given: Collection[str]) -> list[Advice]:
    """`config` holds what the user said, and `given` is the keys that they set."""
    advice = [*_dev(survey, config), *_vocabulary(survey, config, given), *_learning(survey)]
    if family := FAMILIES.get(survey.spec["frontend"]["type"]):
        advice += family.advise(survey.spec, survey.situation)

    kept, settled = [], set(given)
    for settings, reason in reversed(advice):
        if standing := {key: value for key, value in settings.items() if key not in settled}:
            kept.append(Advice(standing, reason))
        settled |= settings.keys()
    return kept[::-1]


def _dev(survey: Survey, config: Config) -> Iterator[Advice]:
    if all(corpus.guard is not None for corpus in config.data.dev):
        most = _MOST_IN_DEV_ON_GPU if survey.situation.gpus else _MOST_IN_DEV_ON_CPU
        count = min(max(_DEV_SHARE * survey.utterances, _FEWEST_IN_DEV), most)
        share = min(count / survey.utterances, _MOST_DEV_SHARE)
        yield Advice({"data.dev_share": float(f"{share:.2g}")}, "no dev corpus was given")
    if survey.script.is_unspaced or survey.situation.needs_new_head:
        why = "the script has no spaces" if survey.script.is_unspaced else "words come right only late"
        yield Advice({"train.metric": "cer"}, f"characters are scored, since {why}")


def _vocabulary(survey: Survey, config: Config, given: Collection[str]) -> Iterator[Advice]:
    script, has_style = survey.script, any(key in given for key in _STYLE)
    if survey.situation.needs_new_head:
        fits = script.characters_per_second * survey.frame_seconds * _FRAMES_PER_CHARACTER <= 1
        settings = {"tokenizer.kind": "characters" if fits or script.is_unspaced else "bpe"}
        head: dict[str, object] = (
            {} if config.model.transducer or config.model.attention else {"model.ctc": {}}
        )
        yield Advice(
            settings | head, "a new vocabulary and head, since the model cannot write these transcripts"
        )
        if not has_style:
            style = {"tokenizer.case": "lower", "tokenizer.punctuation": "remove"}
            yield Advice(style, "a new head learns sounds, and neither capitals nor punctuation")
        return
    if script.lost_letter_share:
        yield Advice({"tokenizer.add_missing": True}, "the vocabulary lacks some of the letters")
    if has_style:
        return
    if script.loses_punctuation:
        yield Advice({"tokenizer.punctuation": "remove"}, "the vocabulary lacks the transcripts' punctuation")
    elif len(script.vocabulary_cases) == 2 and len(script.cases) == 1:
        yield Advice(
            {"finetune.sentence_style": True}, "the model writes sentences, and the transcripts have one case"
        )


def _learning(survey: Survey) -> Iterator[Advice]:
    situation = survey.situation
    rate = 3e-4 if situation.parameters < 50e6 else 5e-5
    settings: dict[str, object] = {"optimizer.lr": rate}
    if situation.needs_new_head:
        settings = {"optimizer.lr": 3 * rate, "finetune.lr_multipliers": {"ctc": 10}}
    yield Advice(settings, "a rate for a trained model of this size")
    yield from _frozen(survey)
    yield Advice(
        {
            "train.batch_seconds": 120 * situation.gpus or 32,
            "train.precision": "auto",
            "train.average_steps": 0,
            "optimizer.schedule": "linear",
            "optimizer.clip_norm": 1.0,
        },
        "for a short run on this machine",
    )
    masks = (2, 0.2, 4, 0.05) if situation.needs_new_head else (1, 0.15, 2, 0.03)
    names = "frequency_masks", "frequency_share", "time_masks", "time_share"
    augmentation = {f"augment.{name}": value for name, value in zip(names, masks, strict=True)}
    dropout = {"model.dropout": 0.1 if situation.needs_new_head else 0.0}
    why = "many epochs over little speech" if situation.needs_new_head else "a few epochs"
    yield Advice(augmentation | dropout, f"regularisation for {why}")


def _frozen(survey: Survey) -> Iterator[Advice]:
    frontend = ["frontend"] if any(name.startswith("frontend/") for name in survey.learnable) else []
    parts = dict.fromkeys(
        "/".join(name.split("/")[:2]) for name in survey.learnable if name.startswith("encoder/")
    )
    top = [part for part in parts if part.startswith("encoder/block_")][-_TOP_BLOCKS:]
    if top and survey.situation.is_large and not survey.situation.gpus:
        frozen = [*frontend, *(part for part in parts if part not in top)]
        yield Advice(
            {"finetune.freeze": frozen}, f"on a CPU, a large encoder learns in its top {len(top)} blocks"
        )
    elif frontend:
        yield Advice({"finetune.freeze": frontend}, "a learned front end stays as it is")
