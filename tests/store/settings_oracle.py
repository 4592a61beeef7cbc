"""Write golden_settings/, where transformers and PEFT are installed: `python -m tests.store.settings_oracle`.

Each folder holds only the files that those libraries saved over a checkpoint of `checkpoints.py`, and what
they make of it: the tensors that an adapter changes, or the text of some ids.
"""

import json
import shutil
import tempfile
from pathlib import Path

import peft
import safetensors.numpy
import torch
import transformers

from tests.store.checkpoints import wav2vec2, whisper, write

ADAPTERS = {
    "whisper_lora": {"target_modules": ["q_proj", "v_proj"], "r": 2, "lora_alpha": 6},
    "whisper_dora": {"target_modules": ["fc1", "conv2"], "r": 2, "use_dora": True},
    "whisper_patterns": {
        "target_modules": ["fc1", "fc2", "conv2"],
        "r": 2,
        "use_rslora": True,
        "lora_bias": True,
        "rank_pattern": {"fc1": 3},
        "alpha_pattern": {"layers.1.fc2": 5},
    },
    "wav2vec2_head": {
        "target_modules": ["k_proj"],
        "r": 2,
        "bias": "lora_only",
        "modules_to_save": ["lm_head"],
    },
}
# The vocabulary, the tokenizer's arguments, and the tokens that are added to it.
CTC_TOKENIZERS = {
    "added": (["<pad>", "<unk>", "|", *"abc"], {}, [*"äü"]),
    "lower": (["<pad>", "<unk>", "|", *"ABCÉß"], {"do_lower_case": True}, []),
    "pad": ([*"ab|c", "UNK", "_", "d"], {"pad_token": "_", "unk_token": "UNK"}, []),
    "space": (["<unk>", " ", *"abc", "<pad>"], {}, []),
    "nested": (["<pad>", "<unk>", *"x|yz"], {"target_lang": "deu"}, []),
}


def write_adapter(name, options, folder):
    is_whisper = name.startswith("whisper")
    kind = transformers.WhisperForConditionalGeneration if is_whisper else transformers.Wav2Vec2ForCTC
    with tempfile.TemporaryDirectory() as base:
        model = kind.from_pretrained(write(Path(base), whisper() if is_whisper else wav2vec2()))
    before = {key: x.clone() for key, x in model.state_dict().items()}
    model = peft.get_peft_model(model, peft.LoraConfig(**options))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.peft_config["default"].base_model_name_or_path = "someone/base"
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    after = model.merge_and_unload().state_dict()
    changed = {key: x.numpy() for key, x in after.items() if not torch.equal(x, before[key])}
    safetensors.numpy.save_file(changed, folder / "expected.safetensors")


def write_ctc_tokenizer(tokens, options, added, folder):
    vocab = {token: index for index, token in enumerate(tokens)}
    write(folder, {"vocab.json": {"deu": vocab, "eng": {"q": 0}} if "target_lang" in options else vocab})
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", **options)
    tokenizer.add_tokens(added)
    tokenizer.save_pretrained(folder)
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder)
    silent = tokenizer.unk_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id
    ids = [index for index in range(len(tokenizer)) if index not in silent]
    text = " ".join(tokenizer.decode(ids).split())
    expected = {"size": len(tokenizer), "blank": tokenizer.pad_token_id, "ids": ids, "text": text}
    write(folder, {"expected.json": expected})


def write_whisper_tokenizer(folder):
    files = whisper()
    with tempfile.TemporaryDirectory() as base:
        tokenizer = transformers.WhisperTokenizer.from_pretrained(write(Path(base), files))
    tokenizer.add_tokens(["COVID", "COVID-19", "<laugh>", "ŋŋ好"])
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|zh-tw|>", "[SPEAKER]"]})
    tokenizer.save_pretrained(folder)
    text = "ab COVID-19 a COVID <laugh> ŋŋ好"
    ids = tokenizer.encode(f" {text}", add_special_tokens=False)
    special = tokenizer.convert_tokens_to_ids(["<|zh-tw|>", "[SPEAKER]"])
    assert tokenizer.decode(ids + special, skip_special_tokens=True).strip() == text
    write(folder, {"expected.json": {"size": len(tokenizer), "ids": ids, "special": special, "text": text}})
    for name in "tokenizer.json", "tokenizer_config.json":  # Without the indentation.
        write(folder, {name: json.loads((folder / name).read_bytes())})


if __name__ == "__main__":
    golden = Path(__file__).with_name("golden_settings")
    shutil.rmtree(golden, ignore_errors=True)
    golden.mkdir()
    torch.manual_seed(0)
    for name, options in ADAPTERS.items():
        write_adapter(name, options, golden / name)
    for name, case in CTC_TOKENIZERS.items():
        write_ctc_tokenizer(*case, golden / f"ctc_{name}")
    write_whisper_tokenizer(golden / "whisper_added")
