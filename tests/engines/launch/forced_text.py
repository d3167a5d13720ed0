"""Lets a test choose a reply: `SAY[text]END` in a prompt forces the model to write that text.

The model is too small to reason, so this is how traces and calls reach an engine's real parsers.
Parsers also look for their tags in the prompt, so the text has `«` in place of `<`.
"""

import re
from pathlib import Path

from tokenizers import Tokenizer

BONUS = 1000
TURN_START = "<|im_start|>assistant\n"
TURN_END = "<|im_end|>"


class ForcedText:
    def __init__(self, model_folder):
        self.tokenizer = Tokenizer.from_file(str(Path(model_folder, "tokenizer.json")))

    def tokens(self, prompt_ids):
        """The tokens of the forced text that the prompt's last turn does not hold yet."""
        prompt = self.tokenizer.decode(list(prompt_ids), skip_special_tokens=False)
        texts = re.findall(r"SAY\[(.*?)\]END", prompt, re.DOTALL)
        if not texts:
            return []
        text = texts[-1].replace("«", "<")
        written = prompt.rsplit(TURN_START, 1)[-1].removeprefix("<think>")
        # Templates add and trim whitespace around a prefill.
        pattern = r"\s*".join(map(re.escape, written.split()))
        # The match need not be at the start, because SGLang drops a prefill's trace.
        if seen := re.search(pattern, text):
            text = text[seen.end() :]
        if written[-1:].isspace():
            text = text.lstrip()
        return self.tokenizer.encode(text + TURN_END).ids


def favour(logits, forced_tokens, position):
    if position < len(forced_tokens):
        logits[forced_tokens[position]] += BONUS
