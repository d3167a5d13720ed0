"""Downloads a small Llama-architecture model and converts it to an F16 GGUF file.

Usage: convert_model.py HUB_ID FOLDER

FOLDER gets F16.gguf, and tokenizer/ with the files that keln counts prompts with.
conda-forge's llama.cpp ships no converter, and the usual one needs PyTorch.
"""

import json
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

TOKENIZER_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]
WEIGHTS_FILE = "model.safetensors"


def main(hub_id: str, folder: Path) -> None:
    (folder / "tokenizer").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as download:
        source = Path(download)
        snapshot_download(hub_id, local_dir=source, allow_patterns=[*TOKENIZER_FILES, WEIGHTS_FILE])
        for name in TOKENIZER_FILES:
            shutil.copy(source / name, folder / "tokenizer" / name)
        convert(source, folder / "F16.gguf")


def convert(source: Path, output: Path) -> None:
    config = read_json(source / "config.json")
    writer = gguf.GGUFWriter(output, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, source, config)
    add_tensors(writer, source / WEIGHTS_FILE, config)
    write_file(writer)


def write_file(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_architecture(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_tokenizer(writer: gguf.GGUFWriter, source: Path, config: Any) -> None:
    tokenizer = read_json(source / "tokenizer.json")
    vocabulary: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(source / "tokenizer_config.json")["chat_template"])


def add_tensors(writer: gguf.GGUFWriter, weights: Path, config: Any) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in read_bf16_tensors(weights):
        if name.endswith("q_proj.weight"):
            tensor = interleave_rotary_halves(tensor, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            tensor = interleave_rotary_halves(tensor, config["num_key_value_heads"])
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            sys.exit(f"{name} is no tensor of the Llama architecture")
        writer.add_tensor(gguf_name, tensor.astype(np.float16) if tensor.ndim == 2 else tensor)


def read_bf16_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """numpy has no BF16, but a BF16 number is the upper half of an F32."""
    for name, entry, data in read_tensors(path):
        words = np.frombuffer(data, dtype="<u2").astype(np.uint32)
        yield name, (words << 16).view(np.float32).reshape(entry["shape"])


def read_tensors(path: Path) -> Iterator[tuple[str, Any, bytes]]:
    """Gives the name, the header entry and the bytes of each tensor in a safetensors file."""
    data = path.read_bytes()
    (header_size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + header_size])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = (8 + header_size + offset for offset in entry["data_offsets"])
        yield name, entry, data[start:end]


def interleave_rotary_halves(matrix: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Hugging Face rotates a head's two halves against each other, llama.cpp adjacent rows."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
