"""Rerank through both clients of the `cohere` SDK.

Usage: cohere_rerank.py REQUEST_JSON. Prints the two best results of each.
"""

import json
import os
import sys

import cohere

request = json.loads(sys.argv[1]) | {"top_n": 2}
access = {
    "api_key": os.environ["OPENAI_API_KEY"],
    "base_url": os.environ["OPENAI_BASE_URL"].removesuffix("/v1"),
}
v1 = cohere.Client(**access).rerank(**request, return_documents=True)
v2 = cohere.ClientV2(**access).rerank(**request)
seen = {
    "best_text": v1.results[0].document.text,
    "v1": [(result.index, result.relevance_score) for result in v1.results],
    "v2": [(result.index, result.relevance_score) for result in v2.results],
}
print(json.dumps(seen))
