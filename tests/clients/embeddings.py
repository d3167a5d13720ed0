"""Embeddings through the `openai` SDK, and through LangChain at its defaults.

Usage: embeddings.py MODEL TEXTS_JSON TIKTOKEN_CACHE. Prints the vectors that each way gave.
"""

import json
import os
import sys

import openai
from langchain_openai import OpenAIEmbeddings

model, texts = sys.argv[1], json.loads(sys.argv[2])
os.environ["TIKTOKEN_CACHE_DIR"] = sys.argv[3]

client = openai.OpenAI(max_retries=0)
default = client.embeddings.create(model=model, input=texts)
floats = client.embeddings.create(model=model, input=texts, encoding_format="float")
seen = {
    "default": [item.embedding for item in default.data],
    "float": [item.embedding for item in floats.data],
    "tokens": default.usage.prompt_tokens,
    "langchain": OpenAIEmbeddings(model=model).embed_documents(texts),
}
print(json.dumps(seen))
