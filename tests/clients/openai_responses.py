"""Responses through the `openai` SDK, with everything checked against the SDK's own types.

Usage: openai_responses.py REQUEST_JSON... Prints what it saw for each request.
"""

import json
import sys

import openai
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

client = openai.OpenAI(max_retries=0)
event_type = TypeAdapter(ResponseStreamEvent)


def run(request):
    raw = client.responses.with_raw_response.create(**request)
    collected = Response.model_validate_json(raw.text, strict=True)

    with client.responses.with_streaming_response.create(**request, stream=True) as reply:
        lines = [line for line in reply.iter_lines() if line.startswith("data: {")]
    events = [event_type.validate_json(line.removeprefix("data: "), strict=True) for line in lines]
    assert [event.sequence_number for event in events] == list(range(len(events)))

    with client.responses.stream(**request) as stream:
        seen = list(stream)
    streamed = "".join(event.delta for event in seen if event.type == "response.output_text.delta")
    assert streamed == seen[-1].response.output_text

    return {
        "texts": [collected.output_text, streamed],
        "response": json.loads(raw.text),
        "last_event": events[-1].type,
    }


print(json.dumps([run(json.loads(request)) for request in sys.argv[1:]]))
