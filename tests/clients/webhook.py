"""Verifies a webhook's request with the OpenAI SDK, which follows Standard Webhooks."""

import json
import sys

from openai import InvalidWebhookSignatureError, OpenAI

secret, headers, body = sys.argv[1:]


def is_signed(payload: str) -> bool:
    try:
        OpenAI().webhooks.verify_signature(payload, json.loads(headers), secret=secret)
    except InvalidWebhookSignatureError:
        return False
    return True


print(json.dumps({"as_sent": is_signed(body), "changed": is_signed(body + " ")}))
