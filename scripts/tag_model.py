"""Downloads the small model, and renames four of its spare tokens to Qwen's tags.

Usage: tag_model.py HUB_ID FOLDER

The reasoning and tool parsers of vLLM and SGLang look these tags up in the vocabulary.
"""

import json
import sys
from pathlib import Path

from convert_model import TOKENIZER_FILES, WEIGHTS_FILE, read_json
from huggingface_hub import snapshot_download

TAGS = {3: "<think>", 4: "</think>", 5: "<tool_call>", 6: "</tool_call>"}


def main(hub_id: str, folder: Path) -> None:
    snapshot_download(hub_id, local_dir=folder, allow_patterns=[*TOKENIZER_FILES, WEIGHTS_FILE])
    tokenizer = read_json(folder / "tokenizer.json")
    config = read_json(folder / "tokenizer_config.json")
    vocabulary = tokenizer["model"]["vocab"]
    for token in tokenizer["added_tokens"]:
        if tag := TAGS.get(token["id"]):
            vocabulary[tag] = vocabulary.pop(token["content"])
            # An engine drops special tokens from the text before its parsers see it.
            token.update(content=tag, special=False)
            config["added_tokens_decoder"][str(token["id"])].update(content=tag, special=False)
    config["additional_special_tokens"] = ["<|im_start|>", "<|im_end|>"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
