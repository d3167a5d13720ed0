"""Chat through the `openai` SDK. Usage: openai_chat.py SCENARIO MODEL. Prints what it saw."""

import json
import sys

import openai
from openai.types.chat import ChatCompletion, ChatCompletionChunk

client = openai.OpenAI(max_retries=0)
scenario, model = sys.argv[1:]


def greedy():
    request = {
        "model": model,
        "messages": [{"role": "user", "content": "Name three colours."}],
        "temperature": 0,
        "max_tokens": 12,
    }
    whole = client.chat.completions.create(**request)
    chunks = list(client.chat.completions.create(**request, stream=True))
    ChatCompletion.model_validate(whole.to_dict(), strict=True)
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk.to_dict(), strict=True)
    return {
        "collected": whole.choices[0].message.content,
        "streamed": "".join(c.choices[0].delta.content or "" for c in chunks),
        "usage": [whole.usage.to_dict(), chunks[-1].usage.to_dict()],
        "models": [listed.id for listed in client.models.list()],
        "model": client.models.retrieve(model).id,
    }


def tool_loop():
    parameters = {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
        "additionalProperties": False,
    }
    function = {"name": "weather", "parameters": parameters, "strict": True}
    messages = [{"role": "user", "content": "Weather in Oslo and Rome?"}]
    while True:
        with client.chat.completions.stream(
            model=model, messages=messages, tools=[{"type": "function", "function": function}]
        ) as stream:
            message = stream.get_final_completion().choices[0].message
        if not message.tool_calls:
            return {"role": message.role, "answer": message.content, "trace": message.reasoning}
        messages.append(message)
        for call in message.tool_calls:
            result = f"sun in {call.function.parsed_arguments['city']}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def interrupted():
    messages = [{"role": "user", "content": "Count."}]
    text = ""
    try:
        for chunk in client.chat.completions.create(model=model, messages=messages, stream=True):
            text += chunk.choices[0].delta.content or ""
    except openai.APIError as error:
        return {"text": text, "code": error.code}
    return {"text": text}


print(
    json.dumps({"greedy": greedy, "tool_loop": tool_loop, "interrupted": interrupted}[scenario]())
)
