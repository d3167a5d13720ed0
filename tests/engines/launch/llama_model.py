"""The forward pass of a Llama model in plain PyTorch, over a paged KV cache, in 32-bit floats."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional


class LlamaModel:
    def __init__(self, folder, config):
        weights = load_file(Path(folder, "model.safetensors"))
        self.weights = {name.removesuffix(".weight"): it.float() for name, it in weights.items()}
        self.embeddings = self.weights["model.embed_tokens"]
        self.config = config
        self.head_size = config.hidden_size // config.num_attention_heads
        exponents = -torch.arange(0, self.head_size, 2) / self.head_size
        self.frequencies = config.rope_parameters["rope_theta"] ** exponents

    def allocate_cache(self, slots):
        layers, heads = self.config.num_hidden_layers, self.config.num_key_value_heads
        self.cache = torch.empty(layers, 2, slots, heads, self.head_size)

    def next_logits(self, tokens, slots):
        """Runs a sequence's new tokens. `slots` are the cache slots of all its tokens so far."""
        start = len(slots) - len(tokens)
        angles = (torch.arange(start, len(slots))[:, None] * self.frequencies).repeat(1, 2)[:, None]
        rotation = angles.cos(), angles.sin()
        mask = torch.ones(len(tokens), len(slots), dtype=torch.bool).tril(start)
        state = self.embeddings[tokens]
        for number, cache in enumerate(self.cache):
            layer = f"model.layers.{number}"
            normed = self.normalize(state, f"{layer}.input_layernorm")
            state = state + self.attend(normed, f"{layer}.self_attn", cache, slots, rotation, mask)
            normed = self.normalize(state, f"{layer}.post_attention_layernorm")
            state = state + self.feed_forward(normed, f"{layer}.mlp")
        return functional.linear(self.normalize(state[-1], "model.norm"), self.embeddings)

    def attend(self, state, name, cache, slots, rotation, mask):
        queries, keys, values = (
            self.project(state, f"{name}.{part}").view(len(state), -1, self.head_size)
            for part in "qkv"
        )
        cache[:, slots[-len(state) :]] = torch.stack([rotate(keys, *rotation), values])
        keys, values = cache.index_select(1, slots).transpose(1, 2)[:, None]
        queries = rotate(queries, *rotation).transpose(0, 1)[None]
        heads = functional.scaled_dot_product_attention(
            queries, keys, values, mask, enable_gqa=True
        )
        return self.project(heads[0].transpose(0, 1).flatten(1), f"{name}.o")

    def feed_forward(self, state, name):
        gate = functional.silu(self.project(state, f"{name}.gate"))
        return self.project(gate * self.project(state, f"{name}.up"), f"{name}.down")

    def project(self, state, name):
        return functional.linear(state, self.weights[f"{name}_proj"])

    def normalize(self, state, name):
        weight = self.weights[name]
        return functional.rms_norm(state, weight.shape, weight, self.config.rms_norm_eps)


def rotate(heads, cos, sin):
    first, second = heads.chunk(2, -1)
    return heads * cos + torch.cat([-second, first], -1) * sin
