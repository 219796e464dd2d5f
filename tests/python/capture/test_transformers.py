import sys

import pytest
import torch
import transformers as hf
from agreement import assert_agrees, assert_same_call
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import fusee

SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = {"bos_token_id": 1, "eos_token_id": 2}
MODELS = {
    "bert": lambda: hf.BertModel(hf.BertConfig(**SIZES, intermediate_size=32)),
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(**SIZES, intermediate_size=32, num_key_value_heads=2)
    ),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**SIZES, **TOKENS)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=50, d_model=16, d_kv=4, d_ff=32, num_layers=1, num_heads=4)
    ),
}


def batch(name, size, length):
    mask = torch.arange(length) < torch.randint(1, length + 1, (size, 1))
    inputs = {"input_ids": torch.randint(0, 50, (size, length)), "attention_mask": mask.long()}
    if name == "t5":
        inputs["decoder_input_ids"] = torch.randint(0, 50, (size, length // 2 + 1))
    return hf.BatchEncoding(inputs)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_compiles_as_it_is_and_returns_its_own_classes(name, dynamic):
    module = MODELS[name]().eval()
    before = module.config.to_dict(), dict(ALL_ATTENTION_FUNCTIONS)
    model = fusee.compile(module, kwargs=batch(name, 1, 5), dynamic=dynamic)
    assert (module.config.to_dict(), dict(ALL_ATTENTION_FUNCTIONS)) == before
    for shape in [(1, 5), (1, 1), (3, 1), (2, 9)] if dynamic else [(1, 5)]:
        assert_same_call(model, module, **batch(name, *shape))
    assert "variant" not in model.explain()


def test_a_returned_cache_can_be_passed_on_to_eager_and_to_a_compiled_step():
    module, ids = MODELS["llama"]().eval(), torch.randint(0, 50, (1, 8))
    expected = module(ids).logits.detach()
    prefill = fusee.compile(module, (ids[:, :5],))
    eager = module(ids[:, 5:], past_key_values=prefill(ids[:, :5]).past_key_values)
    assert_agrees(eager.logits.detach(), expected[:, 5:])

    cache = prefill(ids[:, :5]).past_key_values
    step = fusee.compile(module, (ids[:, 5:6],), {"past_key_values": cache}, dynamic=True)
    for at in range(5, 8):
        result = step(ids[:, at : at + 1], past_key_values=cache)
        assert_agrees(result.logits, expected[:, at : at + 1])
        assert result.past_key_values is cache
        assert cache.get_seq_length() == at + 1


def test_outputs_keeps_the_output_class():
    module, inputs = MODELS["bert"]().eval(), batch("bert", 2, 4)
    result = fusee.compile(module, kwargs=inputs, outputs=["pooler_output"])(**inputs)
    expected = module(**inputs)
    assert (type(result), list(result)) == (type(expected), ["pooler_output"])
    assert result.last_hidden_state is None
    assert_agrees(result.pooler_output, expected.pooler_output.detach())


def test_a_length_beyond_the_position_table_is_refused_and_probing_it_prints_nothing(capfd):
    model = fusee.compile(MODELS["bert"]().eval(), kwargs=batch("bert", 1, 5), dynamic=True)
    assert capfd.readouterr().err == ""
    with pytest.raises(fusee.InputError, match="512"):
        model(**batch("bert", 1, 513))


def test_a_tokenizers_int32_ids_give_eagers_results():
    module, inputs = MODELS["bert"]().eval(), batch("bert", 2, 4)
    model = fusee.compile(module, kwargs=inputs, dynamic=True)
    assert_same_call(model, module, **{name: x.int() for name, x in inputs.items()})


def test_a_version_that_does_not_work_is_refused_by_name(monkeypatch):
    module = MODELS["gpt2"]().eval()
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.57.1")
    with pytest.raises(fusee.UnsupportedError, match=r"transformers 4\.57\.1.*transformers>=5"):
        fusee.compile(module, kwargs=batch("gpt2", 1, 3))
