"""Tiny language models with random weights, each compiled once."""

from functools import cache

import torch
import transformers

import fusee

VOCABULARY = 97
MAX_LENGTH = 160
# At the usual scale of 0.02, a random model repeats one token whatever it attends to.
_SCALE = 0.3
_SPECIAL = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_DECODER = {
    **_SPECIAL,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": _SCALE,
}
_CONFIGS = {
    "gpt2": {**_SPECIAL, "n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": _SCALE},
    "llama": _DECODER,
    # The second layer has a sliding window.
    "qwen2": {**_DECODER, "use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    # Its local attention counts back from the last key, so it may not be shown unfilled ones.
    "gpt_neo": {
        **_SPECIAL,
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "attention_types": [[["global", "local"], 1]],
        "window_size": 6,
        "initializer_range": _SCALE,
    },
    "t5": {
        **_SPECIAL,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 4,
        "decoder_start_token_id": 0,
        "initializer_factor": 2.0,
    },
    "whisper": {
        **_SPECIAL,
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "encoder_attention_heads": 4,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 48,
        "decoder_ffn_dim": 48,
        "num_mel_bins": 8,
        "max_source_positions": 12,
        "max_target_positions": 100,
        "decoder_start_token_id": 3,
        "begin_suppress_tokens": None,
        "init_std": _SCALE,
    },
}
_WHISPER = {
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": 90, "<|fr|>": 91, "<|de|>": 92},
    "task_to_id": {"transcribe": 93, "translate": 94},
    "no_timestamps_token_id": 96,
    "forced_decoder_ids": [[1, None], [2, 93]],
    "suppress_tokens": [0, 5, 6, 7],
    "begin_suppress_tokens": [2, 8],
    "max_length": 30,
}


def build(name):
    kinds = {"t5": "AutoModelForSeq2SeqLM", "whisper": "AutoModelForSpeechSeq2Seq"}
    kind = getattr(transformers, kinds.get(name, "AutoModelForCausalLM"))
    torch.manual_seed(0)
    model = kind.from_config(transformers.AutoConfig.for_model(name, **_CONFIGS[name])).eval()
    if name == "whisper":
        vars(model.generation_config).update(_WHISPER, _from_model_config=False)
    return model


@cache
def pair(name):
    """A model and its generator."""
    model = build(name)
    return model, fusee.generation.compile(model, max_length=MAX_LENGTH)


def prompt(name, batch=1, length=5, padded=False):
    """Arguments for `generate`. Padding is on the left for a decoder, and on the right for T5."""
    random = torch.Generator().manual_seed(batch * 1000 + length)
    if name == "whisper":
        return {"input_features": torch.randn(batch, 8, 24, generator=random)}
    ids = torch.randint(3, VOCABULARY, (batch, length), generator=random)
    mask = torch.ones_like(ids)
    if padded:
        mask = (torch.arange(length) >= torch.arange(batch)[:, None] * 2).long()
        mask = mask.flip(1) if name == "t5" else mask
    return {"input_ids": ids * mask, "attention_mask": mask}
