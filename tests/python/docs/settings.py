"""What the pages take for granted, and what in them is not run as it stands."""

import numpy as np
import tokenizers
import torch
import transformers

import fusee

# Pages that test_pages.py does not run by default, and why.
NEED_A_GPU = ["docs/cuda.md"]
NEED_A_CLUSTER = ["docs/ray.md"]  # tests/python/ray runs it on the cluster that it starts.

# Commands, by how they start.
_DELEGATE = "tests/python/executorch/test_runtime.py builds and runs this example."
NOT_RUN = {
    "cmake -S examples/executorch": _DELEGATE,
    "cmake --build build/example": _DELEGATE,
    "build/example/run_pte": _DELEGATE,
    "python -m bench.chart": "It needs a whole benchmark's results. tests/python/benchmark has it.",
    "python -m bench.sweep": "It takes minutes, and its status depends on timings.",
}

# Blocks, by their first line, that must be part of a source which CI builds and runs.
QUOTED = {
    "find_package(fusee REQUIRED)": "examples/cpp/CMakeLists.txt",
    "void unknown_sizes_broadcast(Case& c) {": "tests/cpp/suite/elementwise_cases.cpp",
    'table.add("hardswish", unary(usual, [](Value x) { return x * between(x + 3, 0, 6) / 6; }));': (
        "src/aten/operators/activations.cpp"
    ),
}

# A C++ or C block is the body of a function, unless it has a place here.
SURROUNDINGS = {
    ("docs/cuda.md", "cpp"): """
        #include <fusee/fusee.h>
        int NAME() {
          void* stream = nullptr;
          const fusee::Tensor x = fusee::make_tensor<float>({1, 3}, {1, 2, 3});
          BLOCK
          return y[0].device().is_cpu();
        }""",
    ("docs/kernels.md", "cpp"): """
        #include "backends/cpu/simd/vec.h"
        namespace fusee::detail::cpu { struct TwiceKernels { void (*twice)(float*, int64_t); }; }
        BLOCK
        int NAME() {
          using namespace fusee::detail::cpu;
          float x[] = {1, 2, 3, 4, 5, 6, 7};
          kernel_table<TwiceKernels, Isa::baseline>().twice(x, 6);
          return !(x[0] == 2 && x[5] == 12 && x[6] == 7);
        }""",
}


def stand_in(name, kind, vocabulary=100, **sizes):
    """Saves a tiny random model in a folder of the pretrained one's name, which then hides it."""
    words = {"[PAD]": 0, "[UNK]": 1} | {f"w{n}": n for n in range(2, vocabulary)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]"
    ).save_pretrained(name)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2} | sizes
    config = kind.config_class(vocab_size=vocabulary, bos_token_id=2, eos_token_id=3, **sizes)
    kind(config).save_pretrained(name)


def _minilm():
    stand_in("sentence-transformers/all-MiniLM-L6-v2", transformers.BertModel, intermediate_size=32)


def _minilm_and_tokens():
    _minilm()
    ids = np.arange(12).reshape(2, 6)
    np.savez("tokens.npz", input_ids=ids, attention_mask=np.ones_like(ids))


def _language_models():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    stand_in(name, transformers.LlamaForCausalLM, vocabulary=8192, intermediate_size=32)
    stand_in("distilbert/distilgpt2", transformers.GPT2LMHeadModel)


def _encoder():
    module = torch.nn.Linear(3, 4).eval()
    fusee.compile(module, (torch.ones(2, 3),), dynamic=True).save("encoder.fusee")


# Each writes what its page reads into the current folder.
FILES = {
    "docs/cli.md": _minilm_and_tokens,
    "docs/cuda.md": _encoder,
    "docs/generation.md": _language_models,
    "docs/precision.md": _minilm,
    "docs/usage.md": _minilm,
}
