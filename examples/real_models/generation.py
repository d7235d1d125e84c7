"""Put a greedy loop and its cache round one step of distilgpt2, and save the whole as one file.

pip install torch transformers
python examples/real_models/generation.py generation.onnx
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from onnxscript import INT64
from onnxscript import opset21 as op

from onnxscript_ext import from_onnx, script

NAME = "distilbert/distilgpt2"


@script()
def generate(step, empty_cache, end, prompt: INT64["P"], limit: INT64):
    """The prompt and up to ``limit`` more tokens. The first step reads all of the prompt."""
    tokens, unread, cache = prompt, prompt, empty_cache
    for _ in range(limit):
        logits, *cache = step(unread[None], *cache)
        unread = op.ArgMax(logits[0, -1])
        tokens = op.Concat(tokens, unread, axis=0)
        if unread[0] == end:
            break
    return tokens


def export_step(model, path):
    """Write the model's step: from new tokens and a cache to the last logits and a longer cache."""
    import torch
    from transformers import DynamicCache

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, tokens, past):
            cache = DynamicCache()
            for layer, (keys, values) in enumerate(past):
                cache.update(keys, values, layer)
            logits = self.model(tokens, past_key_values=cache, logits_to_keep=1).logits
            return logits, [(layer.keys, layer.values) for layer in cache.layers]

    layers, (_, heads, _, width) = model.config.n_layer, empty_cache_of(model)[0].shape
    past = [tuple(torch.zeros(1, heads, 3, width) for _ in "kv") for _ in range(layers)]
    names = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    torch.onnx.export(
        Step().eval(),
        (torch.tensor([[1, 2]]), past),
        path,
        input_names=["tokens", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=({1: "new"}, [({2: "past"}, {2: "past"})] * layers),
        external_data=False,
        verbose=False,
    )


def empty_cache_of(model):
    config = model.config
    shape = 1, config.n_head, 0, config.n_embd // config.n_head
    return [np.zeros(shape, np.float32)] * (2 * config.n_layer)


def save_generator(model, path):
    with tempfile.TemporaryDirectory() as folder:
        export_step(model, file := Path(folder, "step.onnx"))
        step = from_onnx(file)
    generate.specialize(step, empty_cache_of(model), model.config.eos_token_id).save(path)


if __name__ == "__main__":
    from transformers import AutoModelForCausalLM, AutoTokenizer

    save_generator(AutoModelForCausalLM.from_pretrained(NAME), sys.argv[1])
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    prompt = np.array(tokenizer.encode("The best thing about a loop is"))
    print(tokenizer.decode(from_onnx(sys.argv[1])(prompt, 40)))
