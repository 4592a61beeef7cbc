import math
from types import SimpleNamespace

import pytest

from asrkit.config import load_config
from asrkit.config._recipes import recipes
from asrkit.models import build_model
from asrkit.training._blueprint import make_spec

PAPER_SIZES = {"small": 10.3e6, "medium": 30.7e6, "large": 118.8e6}
HEADS_BY_WORD = {
    "zipformer_large": "transducer",
    **dict.fromkeys(["transducer", "tdt", "quick"], "transducer"),
    **dict.fromkeys(["ctc", "deepspeech", "zipformer"], "ctc"),
    **dict.fromkeys(["las", "transformer"], "attention"),
}


def build(recipe, monkeypatch):
    monkeypatch.setenv("ASRKIT_CORPORA", "corpora")
    config = load_config(recipe)
    tokenizer = SimpleNamespace(vocab_size=config.tokenizer.vocab_size or 32, blank=0, start=0, end=0)
    return build_model(make_spec(config, None, tokenizer))


@pytest.mark.parametrize("recipe", [name for name in recipes() if "finetune" not in name])
def test_every_recipe_builds_and_the_conformers_have_the_papers_sizes(recipe, monkeypatch):
    model = build(recipe, monkeypatch)
    expected = next(head for word, head in HEADS_BY_WORD.items() if word in recipe)
    assert next(iter(model.heads)) == expected
    if size := PAPER_SIZES.get(recipe.removeprefix("librispeech/conformer_transducer_")):
        weights = model.named_weights().items()
        counted = sum(math.prod(w.shape) for name, w in weights if w.trainable and "/simple/" not in name)
        assert counted == pytest.approx(size, rel=0.05)
