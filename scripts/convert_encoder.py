"""Downloads a small BERT embedder or reranker and converts it to an F32 GGUF file.

Usage: convert_encoder.py HUB_ID@REVISION FILE
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from convert_model import WEIGHTS_FILE, read_json, read_tensors, write_file
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

# What llama.cpp calls the two layers that turn the first token's state into a score.
SCORING_LAYERS = {"pooler.dense": "cls", "classifier": "cls.output"}


def main(model: str, output: Path) -> None:
    hub_id, revision = model.split("@")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as download:
        source = Path(download)
        files = ["config.json", "tokenizer.json", WEIGHTS_FILE]
        snapshot_download(hub_id, revision=revision, local_dir=source, allow_patterns=files)
        config = read_json(source / "config.json")
        scores = config["architectures"] == ["BertForSequenceClassification"]
        writer = gguf.GGUFWriter(output, "bert")
        add_architecture(writer, config)
        if not scores:
            writer.add_pooling_type(gguf.PoolingType.MEAN)
        add_tokenizer(writer, read_json(source / "tokenizer.json")["model"]["vocab"])
        add_tensors(writer, source / WEIGHTS_FILE, config["num_hidden_layers"], scores)
        write_file(writer)


def add_architecture(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)


def add_tokenizer(writer: gguf.GGUFWriter, vocabulary: dict[str, int]) -> None:
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([respell(token) for token in tokens])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if is_special(it) else gguf.TokenType.NORMAL for it in tokens]
    )
    writer.add_bos_token_id(vocabulary["[CLS]"])
    writer.add_eos_token_id(vocabulary["[SEP]"])
    writer.add_sep_token_id(vocabulary["[SEP]"])
    writer.add_unk_token_id(vocabulary["[UNK]"])
    writer.add_pad_token_id(vocabulary["[PAD]"])


def is_special(token: str) -> bool:
    return token.startswith("[") and token.endswith("]")


def respell(token: str) -> str:
    """WordPiece marks the pieces that go on a word, and llama.cpp those that begin one."""
    if is_special(token):
        return token
    return token[2:] if token.startswith("##") else f"\u2581{token}"


def add_tensors(writer: gguf.GGUFWriter, weights: Path, layers: int, scores: bool) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, layers)
    for name, tensor in read_f32_tensors(weights):
        layer, _, part = name.removeprefix("bert.").rpartition(".")
        if layer in SCORING_LAYERS and not scores:
            continue
        gguf_layer = SCORING_LAYERS.get(layer) or names.get_name(layer)
        if gguf_layer is None:
            sys.exit(f"{name} is no tensor of the BERT architecture")
        writer.add_tensor(f"{gguf_layer}.{part}", tensor)


def read_f32_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for name, entry, data in read_tensors(path):
        if entry["dtype"] == "F32":
            yield name, np.frombuffer(data, dtype="<f4").reshape(entry["shape"])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
