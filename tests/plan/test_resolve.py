"""The plan, as the pure function that it is."""

import dataclasses
import random

import pytest

from asrkit.config import Mark, Stated, is_marked, load_config
from asrkit.errors import ConfigError
from asrkit.plan import Costs, Facts, resolve
from asrkit.plan._facts import CorpusFacts, DeviceFacts, Fit, StartFacts
from asrkit.pretrained import Languages

GIB = 2**30
CPU = DeviceFacts(gpus=0, has_bfloat16=False, memory_bytes=24 * GIB)
GPUS = DeviceFacts(gpus=4, has_bfloat16=True, memory_bytes=80 * GIB)
WRITABLE = Fit(tokens_per_character=0.3, lost_letter_share=0.0)
UNWRITABLE = dataclasses.replace(WRITABLE, tokens_per_character=3.0, cer=1.0)
PROMPT = {"languages": {"en": 1, "de": 2, "sv": 3}, "language": "auto", "first_timestamp": 9}
BLOCKS = [f"encoder/block_{number}/attention/input/kernel" for number in range(8)]


def corpus(hours=2.0, named=("",), heard="de", **facts):
    usual = {"utterances": round(1000 * hours), "characters_per_second": 14.0, "has_one_case": True}
    usual |= {"unit": "wer", "fit": WRITABLE}
    return CorpusFacts(seconds=3600 * hours, languages=Languages(frozenset(named), heard), **usual | facts)


def model(family=None, parameters=39e6, spec=None, **facts):
    names = ["frontend/conv/kernel"] * (family == "wav2vec2") + ["encoder/norm/scale", *BLOCKS]
    usual = {"frame_seconds": 0.02, "decodes": True, "writes_both_cases": False}
    return StartFacts(
        spec=spec or {"frontend": {}, "encoder": {"dropout": 0.1}, "ctc": {}},
        family=family,
        parameters=int(parameters),
        learnable=dict.fromkeys(names, int(parameters / len(names))),
        **usual | facts,
    )


def whisper(dim=384, **facts):
    spec = {"frontend": {"max_frames": 3000}, "encoder": {"dim": dim}, "attention": {"prompt": PROMPT}}
    return model("whisper", spec=spec, writes_both_cases=True, **facts)


def plan(*overrides, corpora=None, start=None, devices=CPU, **facts):
    corpora = tuple(corpora or [corpus()])
    places = [f"data.train={[f'/corpus{number}' for number in range(len(corpora))]}"]
    stated = Stated.of(load_config(None, [*places, *["init_from=a/b"] * bool(start), *overrides]))
    return resolve(stated, Facts(corpora=corpora, devices=devices, start=start, **facts))


def chosen(*overrides, **facts):
    return plan(*overrides, **facts).config


def reason(found, key):
    (only,) = [choice.reason for choice in found.choices if key in choice.settings]
    return only


STATEMENTS = [
    *("optimizer.lr=0.5", "optimizer.name=sgd", "train.max_epochs=3", "train.max_steps=7", "data.dev=[]"),
    *("tokenizer.case=lower", "tokenizer.kind=bpe", "finetune.lora.rank=2", "finetune.lora=null"),
    *("data.join_seconds=null", "model.dropout=0.3", "model.ctc=null", "model.attention={}"),
    *("finetune.freeze=[encoder]", "finetune.cache_frozen=true", "train.batch_seconds=9", "data.dev=/dev"),
]


@pytest.mark.parametrize("seed", range(60))
def test_what_is_stated_stands_and_each_choice_holds_and_is_made_once(seed):
    draw = random.Random(seed)
    start = draw.choice(
        [None, whisper(), model("wav2vec2", 1e9), model(decodes=False), whisper(parameters=2e9)]
    )
    hours, fit = 10 ** draw.uniform(-2, 3), draw.choice([WRITABLE, UNWRITABLE])
    facts = {"corpora": [corpus(hours, fit=fit), corpus(named=["en"])], "devices": draw.choice([CPU, GPUS])}
    found = plan(*draw.sample(STATEMENTS, 4), start=start, **facts)
    resolved = Stated.of(found.config).values
    keys = [key for choice in found.choices for key in choice.settings]
    assert len(keys) == len(set(keys)) and not any(key in found.stated for key in keys)
    assert all(is_marked(key, Mark.CHOSEN) or key == "train.precision" for key in keys)
    for key, value in found.values.items():
        if key in resolved and not key.startswith(("data.train", "data.dev")):
            assert resolved[key] == value, key
    # A run's own config.yaml leaves nothing to choose, on any machine.
    again = resolve(Stated(resolved), Facts(corpora=(corpus(), corpus()), devices=GPUS, start=start))
    assert again.config == found.config


def test_a_small_corpus_gets_a_small_model_and_a_large_one_a_transducer():
    small = chosen(corpora=[corpus(0.63, utterances=846, characters_per_second=8.0)])
    assert (small.model.encoder.dim, small.model.encoder.subsampling, small.model.head_names) == (
        96,
        8,
        ["ctc"],
    )
    assert (small.optimizer.name, small.optimizer.lr, small.train.batch_seconds) == ("muon", 6e-3, 30)
    assert (small.train.max_steps, small.optimizer.warmup_steps, small.data.dev_share) == (3000, 300, 0.071)
    large = chosen(corpora=[corpus(960)], devices=GPUS)
    assert (large.model.encoder.dim, large.model.head_names) == (256, ["transducer", "ctc"])
    assert (large.train.batch_seconds, large.train.precision) == (1200, "bfloat16")
    assert large.train.max_steps == pytest.approx(40 * 960 * 3, rel=0.01)


def test_frames_are_left_for_every_character_and_an_unspaced_script_is_scored_by_them():
    assert chosen("tokenizer.kind=characters").model.encoder.subsampling == 4
    assert chosen(corpora=[corpus(), corpus(unit="cer")]).train.metric == "cer"


def test_warm_ups_are_shares_of_the_run():
    short = chosen("model.transducer={}", "train.max_steps=500")
    assert (short.optimizer.warmup_steps, short.model.transducer.pruned_warmup_steps) == (50, 50)
    long = chosen("model.transducer={}", "train.max_steps=1e6")
    assert (long.optimizer.warmup_steps, long.model.transducer.pruned_warmup_steps) == (10_000, 2000)


def test_dev_is_held_out_unless_there_is_one_or_none_is_wanted():
    assert chosen("data.dev=/dev").data.dev_share is None and chosen("data.dev=[]").data.dev_share is None
    assert chosen("data.dev=[{path: /general, guard: 0.02}]", start=whisper()).data.dev_share == 0.05
    assert chosen(corpora=[corpus(), corpus(utterances=2)]).data.held_out_shares == (0.05, 0.0)
    assert chosen(labelled=False).data.dev_share is None


@pytest.mark.parametrize(
    ("named", "expected"),
    [({""}, "de"), ({"sv-SE", ""}, "sv"), ({"en", "Swedish"}, "auto")],
)
def test_whispers_language_is_that_of_the_rows_or_else_what_it_hears(named, expected):
    assert chosen(start=whisper(), corpora=[corpus(named=named)]).finetune.language == expected


def test_a_language_that_whisper_lacks_is_learned_only_under_one_that_the_user_names():
    facts = {"start": whisper(), "corpora": [corpus(named={"de", "gsw"})]}
    for overrides in [], ["finetune.language=auto"]:
        with pytest.raises(ConfigError, match=r"'gsw', which Whisper lacks\. Set finetune.language"):
            plan(*overrides, **facts)
    assert chosen("finetune.language=de", **facts).finetune.language == "de"


def test_no_corpus_decides_for_another():
    corpora = [corpus(named=["en"], heard=None, has_one_case=False), corpus(heard="de")]
    for order in 1, -1:
        settings = chosen(start=whisper(), corpora=corpora[::order]).finetune
        assert (settings.language, settings.sentence_style) == ("auto", True)
        assert settings.corpus_languages == ("en", "de")[::order]


def test_a_wider_whisper_gets_a_lower_rate():
    assert chosen(start=whisper(768)).optimizer.lr < chosen(start=whisper()).optimizer.lr / 2


@pytest.mark.parametrize("start", [whisper(parameters=6e8), model("wav2vec2", 6e8), model("parakeet", 6e8)])
def test_lora_is_chosen_by_memory_for_every_family(start):
    assert chosen(start=start).finetune.lora and not chosen(start=start, devices=GPUS).finetune.lora
    assert not chosen("finetune.freeze=[encoder]", start=start).finetune.lora


def test_a_stated_lora_gets_its_own_rate_and_the_reason_says_so():
    full, lora = plan(start=whisper()), plan("finetune.lora.rank=4", start=whisper())
    assert lora.config.optimizer.lr == pytest.approx(10 * full.config.optimizer.lr, rel=0.05)
    assert "LoRA" in reason(lora, "optimizer.lr") and "LoRA" not in reason(full, "optimizer.lr")


def test_nothing_that_is_chosen_contradicts_what_is_stated():
    config = chosen("tokenizer.case=lower", "finetune.short_context=true", start=whisper())
    assert not (config.finetune.sentence_style or config.data.join_seconds or config.finetune.timestamp_share)
    assert chosen("tokenizer.add=[x]", start=whisper()).finetune.freeze == ()
    found = plan("optimizer.name=adamw", start=whisper(), corpora=[corpus(fit=UNWRITABLE)])
    assert not any("Muon" in choice.reason for choice in found.choices)


def test_a_checkpoint_keeps_its_own_dropout():
    found = plan(start=model())
    assert found.config.model.dropout is None and "0.1" in reason(found, "model.dropout")


@pytest.mark.parametrize(("frame_seconds", "kind"), [(0.02, "characters"), (0.08, "bpe")])
def test_a_headless_model_gets_ctc_over_a_vocabulary_that_fits_its_frame_rate(frame_seconds, kind):
    config = chosen(start=model(decodes=False, frame_seconds=frame_seconds))
    assert (config.tokenizer.kind, config.model.head_names, config.train.metric) == (kind, ["ctc"], "cer")


@pytest.mark.parametrize("stated", [[], ["tokenizer.case=upper"]])
def test_a_few_missing_letters_are_added_and_missing_punctuation_is_removed(stated):
    fit = dataclasses.replace(WRITABLE, lost_letter_share=0.02, lost_marks={".", ","}, writes_marks=False)
    config = chosen(*stated, start=model(), corpora=[corpus(), corpus(fit=fit)])
    assert (config.tokenizer.add_missing, config.tokenizer.punctuation) == (True, "remove")


def test_a_model_that_writes_sentences_loses_only_the_marks_that_it_lacks():
    fit = dataclasses.replace(WRITABLE, lost_marks=set("’(…"))
    config = chosen(start=model("parakeet", writes_both_cases=True), corpora=[corpus(fit=fit)])
    assert config.tokenizer.replace == {"’": "'", "(": "", "…": " "}
    assert config.tokenizer.punctuation != "remove" and config.finetune.sentence_style


def test_a_trained_model_from_python_gets_a_rate_for_fine_tuning():
    assert chosen(given_model="trained").optimizer.lr < chosen(given_model="new").optimizer.lr / 5


def test_weights_that_know_no_short_context_are_not_mixed_in():
    assert any(chosen(start=whisper()).finetune.interpolation)
    assert not any(chosen("finetune.short_context=true", start=whisper()).finetune.interpolation)


def test_more_gpus_do_not_leave_a_small_corpus_too_few_updates():
    batches = [
        chosen(start=whisper(), corpora=[corpus(hours)], devices=GPUS).train.batch_seconds
        for hours in (1, 99)
    ]
    assert batches == [240, 960]


def test_a_large_model_learns_only_in_its_top_blocks_on_a_cpu():
    on_cpu, on_gpu = (chosen(start=model("wav2vec2", 3.2e8), devices=each) for each in (CPU, GPUS))
    assert on_cpu.finetune.freeze == ("frontend", "encoder/norm", *(f"encoder/block_{n}" for n in range(4)))
    assert on_gpu.finetune.freeze == ("frontend",)


def timed(minutes, evaluation=20.0, hours=2.0):
    costs = Costs(spent=40, start=20, update=2.0, evaluation=evaluation, updates_in_epoch=150)
    stated = [f"train.minutes={minutes}"] if minutes else []
    return chosen(*stated, start=whisper(), corpora=[corpus(hours)], costs=costs)


@pytest.mark.parametrize("evaluation", [1.0, 20.0, 100.0])
def test_minutes_cover_the_start_the_updates_and_every_evaluation(evaluation):
    train = timed(15, evaluation).train
    evaluations = -(-train.max_steps // train.eval_every)
    assert 60 + 2.0 * train.max_steps + evaluation * (1 + evaluations) == pytest.approx(900, abs=2)
    with pytest.raises(ConfigError, match="both set the length"):
        plan("train.minutes=1", "train.max_steps=1")


def test_less_speech_gets_more_epochs_and_spare_minutes_do_not_overfit():
    assert timed(None, hours=0.1).train.max_steps > timed(None, hours=10).train.max_steps
    assert timed(10**6).train.max_steps == 3 * timed(None).train.max_steps


def test_the_rate_falls_only_beyond_two_epochs():
    assert [chosen(f"train.max_epochs={x}", start=whisper()).optimizer.lr for x in (1, 8)] == [6e-5, 3e-5]


ZIPFORMER = "model.encoder={type: zipformer}"


def test_whisper_goes_without_augmentation_in_a_run_of_few_epochs():
    short, long = (chosen(f"train.max_epochs={count}", start=whisper()).augment for count in (2, 4))
    assert (short.frequency_masks, short.time_masks, short.speeds) == (0, 0, (1.0,))
    assert long.frequency_masks and long.time_masks and len(long.speeds) == 3
    assert chosen("train.max_epochs=2", "augment.time_masks=3", start=whisper()).augment.time_masks == 3


def test_a_zipformer_gets_icefalls_optimizer_and_warm_ups_that_fit_the_run():
    short = chosen(ZIPFORMER, "train.max_steps=3000")
    assert (short.optimizer.name, short.optimizer.schedule, short.optimizer.lr) == (
        "scaled_adam",
        "eden",
        0.045,
    )
    assert (short.model.encoder.warmup_steps, short.optimizer.warmup_steps) == (300, 300)
    long = chosen(ZIPFORMER, "train.max_steps=100000", "train.batch_seconds=2400")
    assert (long.model.encoder.warmup_steps, long.optimizer.warmup_steps) == (1000, 500)
    trained = model(spec={"frontend": {}, "encoder": {"type": "zipformer"}, "ctc": {}})
    assert chosen(ZIPFORMER, start=trained).model.encoder.warmup_steps == 0


def test_cr_ctc_gets_time_warping_and_more_time_masks():
    plain, paired = (chosen(f"model.ctc.consistency_weight={weight}").augment for weight in (0, 0.2))
    assert (plain.time_warp, paired.time_warp, paired.time_masks) == (0, 80, 2.5 * plain.time_masks)
    assert paired.time_masks * paired.time_share == pytest.approx(0.375, abs=0.01)


def w2v_bert(**encoder):
    encoder = {"layers": 24, "adapter_layers": 0, "adapter_stride": 2, "dropout": 0.0} | encoder
    spec = {"frontend": {}, "encoder": encoder}
    blocks = {f"encoder/block_{number}/attention/input/kernel": 24_000_000 for number in range(24)}
    start = model("w2v_bert", 580e6, spec, decodes=False)
    return dataclasses.replace(start, learnable=blocks | {"encoder/projection/kernel": 160_000})


def test_on_a_cpu_w2v_bert_loses_its_upper_blocks_and_only_a_new_top_learns():
    config = chosen(start=w2v_bert())
    tuning = config.finetune
    assert 12 <= tuning.encoder_layers < 24 and tuning.top and tuning.lora is None
    assert tuning.cache_frozen and config.augment.speeds == (1.0,)
    assert tuning.freeze == ("encoder/projection", "encoder/block_*")
    assert chosen("finetune.top.dim=256", start=w2v_bert()).finetune.freeze == tuning.freeze
    for stated in "augment.time_masks=2", "augment.noise.folder=/noise", "finetune.cache_frozen=false":
        assert not chosen(stated, start=w2v_bert()).finetune.cache_frozen


@pytest.mark.parametrize("stated", ["finetune.top=null", "finetune.freeze=[encoder/projection]"])
def test_w2v_bert_blocks_that_are_to_learn_get_no_top_and_a_low_rate(stated):
    config = chosen(stated, start=w2v_bert())
    assert config.finetune.top is None and "encoder/block_*" not in config.finetune.freeze
    assert config.optimizer.lr < 1e-4


def test_a_w2v_bert_that_has_a_top_goes_on_learning_in_it():
    start = w2v_bert(adapter_layers=2, adapter_stride=1)
    start = dataclasses.replace(start, spec=start.spec | {"ctc": {}}, decodes=True)
    tuning = chosen(start=start, corpora=[corpus(fit=WRITABLE)]).finetune
    assert (tuning.top, tuning.encoder_layers, tuning.cache_frozen) == (None, None, True)
    assert "encoder/block_*" in tuning.freeze


def test_a_top_above_blocks_that_learn_is_faster_than_they_are():
    config = chosen("finetune.top={}", start=w2v_bert(), devices=GPUS)
    assert config.optimizer.lr == 5e-5
    assert config.finetune.lr_multipliers == {"encoder/adapter*": 20, "ctc": 20}


def test_freezing_the_blocks_by_hand_does_not_bring_the_settings_of_a_top():
    config = chosen("finetune.freeze=['encoder/block_*']", start=w2v_bert())
    assert config.finetune.top is None and config.model.dropout is None


def test_on_a_gpu_all_of_w2v_bert_learns():
    tuning = chosen(start=w2v_bert(), devices=GPUS).finetune
    assert (tuning.encoder_layers, tuning.freeze, tuning.cache_frozen, tuning.lora) == (None, (), False, None)
    assert tuning.top is None


def test_the_minutes_pay_for_the_frozen_blocks_first_and_an_overrun_is_announced():
    costs = Costs(spent=0, start=0, update=1.0, evaluation=0, updates_in_epoch=300, once=1200)
    assert chosen("train.minutes=60", start=w2v_bert(), costs=costs).train.max_steps == 2400
    spare = chosen("train.minutes=6000", start=w2v_bert(), costs=costs)
    assert spare.train.max_steps == chosen(start=w2v_bert(), costs=costs).train.max_steps
    notes = [
        x.reason for x in plan("train.minutes=20", start=w2v_bert(), costs=costs).choices if not x.settings
    ]
    assert len(notes) == 1 and "about 20 minutes" in notes[0] and "about 30, and not 20" in notes[0]


def test_a_script_that_a_model_cannot_write_has_a_better_start_named():
    def notes(start, fit):
        return [x.reason for x in plan(start=start, corpora=[corpus(fit=fit)]).choices if not x.settings]

    assert "facebook/w2v-bert-2.0" in notes(whisper(), UNWRITABLE)[0]
    assert (
        notes(whisper(), WRITABLE) == notes(dataclasses.replace(w2v_bert(), decodes=True), UNWRITABLE) == []
    )
