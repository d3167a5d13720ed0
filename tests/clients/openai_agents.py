"""An `openai-agents` run with one tool, collected and streamed. Usage: openai_agents.py MODEL."""

import asyncio
import json
import sys

from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)


@function_tool
def weather(city: str) -> str:
    """Tells the weather."""
    return f"sun in {city}"


async def main():
    model = OpenAIResponsesModel(sys.argv[1], AsyncOpenAI(max_retries=0))
    agent = Agent(name="forecaster", instructions="Use the tool.", model=model, tools=[weather])
    collected = await Runner.run(agent, "Weather in Oslo and Rome?")
    streamed = Runner.run_streamed(agent, "Weather in Oslo and Rome?")
    async for _ in streamed.stream_events():
        pass
    print(json.dumps([collected.final_output, streamed.final_output]))


asyncio.run(main())
