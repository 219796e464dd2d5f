"""Compiles a pretrained sentence encoder, checks it against PyTorch, and times both."""

import statistics
import sys
import time
from collections.abc import Callable

import huggingface_hub as hub
import torch
import transformers as hf

import fusee

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE = (
    "A fusee is the cone-shaped pulley that evens out the pull of a clock's mainspring "
    "while it runs down."
)
TOLERANCE = 1e-4

Example = tuple[torch.nn.Module, dict[str, torch.Tensor]]


def pretrained(*, download: bool) -> Example:
    model = hf.AutoModel.from_pretrained(NAME, local_files_only=not download)
    tokenizer = hf.AutoTokenizer.from_pretrained(NAME, local_files_only=not download)
    return model, tokenizer(SENTENCE, return_tensors="pt")


def seeded() -> Example:
    torch.manual_seed(0)
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    tokens = torch.randint(config.vocab_size, (1, 28))
    return hf.BertModel(config), {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def load() -> Example:
    files = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
    cached = all(isinstance(hub.try_to_load_from_cache(NAME, file), str) for file in files)
    if not cached:
        try:
            # One short request first, because a download would keep retrying.
            hub.get_hf_file_metadata(hub.hf_hub_url(NAME, "config.json"), timeout=5)
        except Exception as error:
            print(f"Hugging Face cannot be reached ({type(error).__name__}).")
            print(f"Model:    the architecture of {NAME}, with seeded weights")
            return seeded()
    print(f"Model:    {NAME}, pretrained")
    return pretrained(download=not cached)


def median_milliseconds(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a change in the machine's load affects them alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(5):
        for call, samples in zip(calls, times, strict=True):
            time.sleep(0.2)  # Lets the other's spinning threads fall asleep.
            for _ in range(20):
                start = time.perf_counter()
                call()
                samples.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(samples) for samples in times]


def main() -> None:
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    module, inputs = load()
    module.eval()
    threads = torch.get_num_threads()
    print(f"Input:    {inputs['input_ids'].shape[1]} tokens, on {threads} threads")

    start = time.perf_counter()
    model = fusee.compile(module, (), inputs, threads=threads)
    print(f"Compiled: in {time.perf_counter() - start:.1f} s")

    with torch.inference_mode():
        expected = module(**inputs).last_hidden_state
        error = (model(**inputs).last_hidden_state - expected).abs().max() / expected.abs().max()
        print(f"Error:    {error:.1e} of the largest output")
        if not error <= TOLERANCE:
            sys.exit(f"Fusee and PyTorch disagree: the limit is {TOLERANCE:.0e}.")
        eager, ours = median_milliseconds(lambda: module(**inputs), lambda: model(**inputs))
    print(f"PyTorch:  {eager:.2f} ms (eager)")
    print(f"Fusee:    {ours:.2f} ms, {eager / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
