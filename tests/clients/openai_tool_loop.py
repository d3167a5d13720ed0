"""A tool loop through the `openai` SDK, collected and then streamed. Prints the turns of each.

Usage: openai_tool_loop.py MODEL QUESTION RESULT. Every call gets RESULT.
"""

import json
import sys

import openai

TURNS_MAX = 3

client = openai.OpenAI(max_retries=0)
model, question, result = sys.argv[1:]
parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]


def streamed(**request):
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion()


def loop(complete):
    messages, turns = [{"role": "user", "content": question}], []
    for _ in range(TURNS_MAX):
        choice = complete(model=model, messages=messages, tools=tools, temperature=0).choices[0]
        calls = choice.message.tool_calls or []
        cities = [json.loads(call.function.arguments)["city"] for call in calls]
        content = choice.message.content
        turns.append({"content": content, "cities": cities, "reason": choice.finish_reason})
        if not calls:
            break
        messages.append(choice.message)
        messages += [{"role": "tool", "tool_call_id": it.id, "content": result} for it in calls]
    return turns


print(json.dumps([loop(client.chat.completions.create), loop(streamed)]))
