"""Embeds a Parquet file of texts on Ray: python examples/embed_parquet.py texts.parquet embedded

It uses the cluster at RAY_ADDRESS, or starts a local one. The workers need no PyTorch.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray.data
import tokenizers
import torch
import transformers

import fusee
import fusee.ray


class SentenceEncoder(torch.nn.Module):
    """The mean of a text's token states, scaled to length 1."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name)

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        states = self.encoder(input_ids, attention_mask=attention_mask).last_hidden_state
        total = (states * attention_mask.unsqueeze(-1)).sum(1)
        return {"embedding": torch.nn.functional.normalize(total)}


class Embedder(fusee.ray.Predictor):
    def __init__(self, model: Any, tokenizer: str, column: str, **options: Any) -> None:
        super().__init__(model, **options)
        self.tokenizer = tokenizers.Tokenizer.from_str(tokenizer)
        self.column = column

    def prepare(self, batch: Mapping[str, Any]) -> Mapping[str, Any]:
        texts = batch[self.column]
        if not all(isinstance(text, str) for text in texts):
            raise fusee.InputError(f"The column {self.column} holds a null or another non-text.")
        # One at a time, as `encode_batch` would start a thread for each core of the node.
        encoded = [self.tokenizer.encode(text).ids for text in texts]
        lengths = np.array([len(ids) for ids in encoded])
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        input_ids = np.zeros(mask.shape, np.int64)
        input_ids[mask] = np.concatenate(encoded)
        return {"input_ids": input_ids, "attention_mask": mask}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a Parquet file, or a folder of them")
    parser.add_argument("target", help="a new folder, for the same rows with an `embedding` each")
    parser.add_argument("--column", default="text")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--max-tokens", type=int, default=256, help="longer texts are cut")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    arguments = parser.parse_args()

    rows = ray.data.read_parquet(arguments.source)
    columns = rows.columns()
    if arguments.column not in columns:
        parser.error(f"there is no column {arguments.column!r}, only {', '.join(columns)}")

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(arguments.max_tokens)
    example = (torch.zeros(2, 8, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64))
    model = fusee.compile(SentenceEncoder(arguments.model).eval(), example, dynamic=True)

    rows.map_batches(
        Embedder.using(model, tokenizer.to_str(), arguments.column, keep=columns),
        batch_size=32,
        num_cpus=arguments.cpus,
        compute=ray.data.ActorPoolStrategy(size=arguments.workers),
    ).write_parquet(arguments.target, mode=ray.data.SaveMode.ERROR)
    print(f"Wrote {arguments.target}")


if __name__ == "__main__":
    main()
