"""Greedy decoding with a key-value cache that grows, until an end token or a limit."""

import numpy as np
from onnxscript import INT64
from onnxscript import opset21 as op

from onnxscript_ext import inline, script, while_loop

rng = np.random.default_rng(0)
VOCABULARY, WIDTH, END = 12, 8, 4
embedding = rng.normal(size=(VOCABULARY, WIDTH)).astype(np.float32)
W_query, W_key, W_value = rng.normal(size=(3, WIDTH, WIDTH)).astype(np.float32) / WIDTH**0.5
W_out = rng.normal(size=(WIDTH, VOCABULARY)).astype(np.float32)


def append(rows, row):
    return np.concatenate([rows, row[None]])


@inline
def next_token(state):
    """One head of attention, from the last token to all the tokens so far."""
    x = embedding[state["tokens"][-1]]
    keys, values = append(state["keys"], x @ W_key), append(state["values"], x @ W_value)
    attention = op.Softmax(keys @ (x @ W_query) / WIDTH**0.5)
    token = op.ArgMax((x + attention @ values) @ W_out, keepdims=0)
    return {"tokens": append(state["tokens"], token), "keys": keys, "values": values}


@script()
def decode(prompt: INT64["P"], limit: INT64):
    earlier = embedding[prompt[:-1]]
    start = {"tokens": prompt, "keys": earlier @ W_key, "values": earlier @ W_value}
    final = while_loop(lambda state: state["tokens"][-1] != END, next_token, start, max_steps=limit)
    tokens = final["tokens"]
    return tokens


if __name__ == "__main__":
    for prompt in [1], [3, 5], [7, 2, 9]:
        print(prompt, "->", decode.compile()(np.array(prompt), 10))
