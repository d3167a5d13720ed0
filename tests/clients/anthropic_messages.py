"""Messages through the `anthropic` SDK, with everything checked against the SDK's own types.

Usage: anthropic_messages.py tool_loop MODEL, or each REQUEST_JSON..., or interrupted MODEL.
Prints what it saw.
"""

import json
import os
import sys

import anthropic
from anthropic.types import ErrorResponse, Message, ModelInfo, RawMessageStreamEvent
from pydantic import TypeAdapter

client = anthropic.Anthropic(
    base_url=os.environ["OPENAI_BASE_URL"].removesuffix("/v1"),
    api_key=os.environ["OPENAI_API_KEY"],
    max_retries=0,
)
event_type = TypeAdapter(RawMessageStreamEvent)

WEATHER = {
    "name": "weather",
    "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def streamed(**request):
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


def run_loop(model, create, tool):
    messages = [{"role": "user", "content": "Weather in Oslo and Rome?"}]
    request = {"model": model, "tools": [tool], "thinking": {"type": "adaptive"}}
    counts, traces = [], []
    while True:
        counts.append(client.messages.count_tokens(messages=messages, **request).input_tokens)
        reply = create(messages=messages, max_tokens=100, **request)
        traces.append(reply.content[0].thinking)
        if reply.stop_reason != "tool_use":
            assert 0 < counts[0] < counts[1]
            return {"answer": reply.content[1].text, "traces": traces}
        results = [
            {"type": "tool_result", "tool_use_id": it.id, "content": f"sun in {it.input['city']}"}
            for it in reply.content[1:]
        ]
        messages += [reply.to_param(), {"role": "user", "content": results}]


def tool_loop(model):
    [listed] = client.models.list()
    assert ModelInfo.model_validate(listed.to_dict()).id == model
    return [run_loop(model, create, WEATHER) for create in (client.messages.create, streamed)]


def kinds(request):
    raw = client.messages.with_raw_response.create(**request)
    collected = Message.model_validate_json(raw.read(), strict=True)
    assert raw.parse()._request_id == collected.id.replace("msg_", "req_")

    with client.messages.with_streaming_response.create(**request, stream=True) as reply:
        data = [line[6:] for line in reply.iter_lines() if line.startswith("data: ")]
    for event in data:
        if json.loads(event)["type"] != "ping":
            event_type.validate_json(event, strict=True)

    seen = [
        [block.type for block in message.content] + [message.stop_reason]
        for message in (collected, streamed(**request))
    ]
    assert seen[0] == seen[1]
    return seen[0]


def each(*requests):
    return [kinds(json.loads(request)) for request in requests]


def interrupted(model):
    try:
        streamed(model=model, max_tokens=100, messages=[{"role": "user", "content": "Hi"}])
    except anthropic.APIStatusError as error:
        return ErrorResponse.model_validate(error.body, strict=True).error.type


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
