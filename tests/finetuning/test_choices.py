import dataclasses

import pytest

from asrkit.config import load_config
from asrkit.finetuning._advice import advise
from asrkit.finetuning._length import Costs, choose_length, rate_for
from asrkit.finetuning._planning import as_overrides
from asrkit.finetuning._survey import Script, Survey
from asrkit.pretrained import Situation

SITUATION = Situation(
    parameters=39_000_000,
    hours=2.0,
    longest_seconds=12,
    languages=frozenset({""}),
    heard_language="de",
    needs_new_head=False,
    adds_tokens=False,
    gpus=0,
)
SCRIPT = Script({"upper"}, {"upper", "lower"}, False, 14.0, 0.3, 0.0, False)
PROMPT = {"languages": {"en": 1, "de": 2, "sv": 3}, "language": "auto", "first_timestamp": 9}
WHISPER = {
    "frontend": {"type": "whisper", "max_frames": 3000},
    "encoder": {"dim": 384},
    "attention": {"prompt": PROMPT},
}
OWN = {"frontend": {"type": "log_mel"}}


def chosen(spec, *overrides, frame_seconds=0.02, learnable=(), script=None, **situation):
    stated = ["init_from=a/b", "data.train=/corpus", *overrides]
    facts = dataclasses.replace(SITUATION, **situation), dataclasses.replace(SCRIPT, **script or {})
    survey = Survey(spec, *facts, list(learnable), 2000, frame_seconds, 0.1)
    advice = advise(survey, load_config(None, stated), {each.partition("=")[0] for each in stated})
    return load_config(None, [*as_overrides(advice), *stated])


@pytest.mark.parametrize(
    ("languages", "expected"),
    [({""}, "de"), ({"sv-SE", ""}, "sv"), ({"en", "Swedish"}, "auto"), ({"gsw"}, "de")],
)
def test_whispers_language_is_that_of_the_rows_or_else_what_it_hears(languages, expected):
    assert chosen(WHISPER, languages=frozenset(languages)).finetune.language == expected


def test_a_wider_whisper_gets_a_lower_rate_and_a_large_one_lora():
    tiny, small = (chosen(WHISPER | {"encoder": {"dim": dim}}) for dim in (384, 768))
    assert small.optimizer.lr < tiny.optimizer.lr / 2 and not small.finetune.lora
    assert chosen(WHISPER, parameters=10**9).finetune.lora


def test_what_the_user_sets_stands_and_nothing_chosen_contradicts_it():
    config = chosen(
        WHISPER, "tokenizer.case=lower", "optimizer.lr=0.5", "data.dev=/dev", "finetune.language=en"
    )
    assert (config.finetune.sentence_style, config.optimizer.lr) == (False, 0.5)
    assert (config.data.dev_share, config.finetune.language) == (None, "en")
    assert chosen(WHISPER, "data.dev=[{path: /general, guard: 0.02}]").data.dev_share == 0.05
    assert chosen(WHISPER, adds_tokens=True).finetune.freeze == ()


def test_long_utterances_are_not_slowed_down_out_of_whispers_window():
    assert chosen(WHISPER, longest_seconds=29).augment.speeds == (1.0,)


@pytest.mark.parametrize(("frame_seconds", "kind"), [(0.02, "characters"), (0.08, "bpe")])
def test_a_new_vocabulary_fits_the_encoders_frame_rate(frame_seconds, kind):
    config = chosen(OWN, needs_new_head=True, frame_seconds=frame_seconds)
    assert (config.tokenizer.kind, config.model.ctc is not None) == (kind, True)


def test_a_few_missing_letters_are_added_and_missing_punctuation_is_removed():
    config = chosen(OWN, script={"lost_letter_share": 0.02, "loses_punctuation": True})
    assert (config.tokenizer.add_missing, config.tokenizer.punctuation) == (True, "remove")


def test_a_large_model_learns_only_in_its_top_blocks_on_a_cpu():
    names = ["frontend/conv/kernel", "encoder/norm/scale", *(f"encoder/block_{n}/a/kernel" for n in range(6))]
    on_cpu, on_gpu = (chosen(OWN, learnable=names, parameters=10**9, gpus=gpus) for gpus in (0, 1))
    assert on_cpu.finetune.freeze == ("frontend", "encoder/norm", "encoder/block_0", "encoder/block_1")
    assert on_gpu.finetune.freeze == ("frontend",)


def length(minutes, evaluation=20.0, hours=2.0):
    costs = Costs(spent=40, start=20, update=2.0, evaluation=evaluation, variants=1)
    settings = choose_length(dataclasses.replace(SITUATION, hours=hours), 150, costs, minutes).settings
    return settings["train.max_steps"], -(-settings["train.max_steps"] // settings["train.eval_every"])


@pytest.mark.parametrize("evaluation", [1.0, 20.0, 100.0])
def test_minutes_cover_the_start_the_updates_and_every_evaluation(evaluation):
    updates, evaluations = length(15, evaluation)
    assert 60 + 2.0 * updates + evaluation * (1 + evaluations) == pytest.approx(900, abs=2)


def test_less_speech_gets_more_epochs_and_spare_minutes_do_not_overfit():
    assert length(None, hours=0.1)[0] > length(None, hours=10)[0]
    assert length(10**6)[0] == 3 * length(None)[0]


def test_the_rate_falls_only_beyond_two_epochs():
    assert not rate_for(6e-5, 1.7).settings and rate_for(6e-5, 8).settings == {"optimizer.lr": 3e-5}
