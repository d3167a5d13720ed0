// A tool loop and a web search through the Vercel AI SDK's Anthropic provider, collected and
// streamed. Usage: node ai_sdk_anthropic.js MODEL. Prints what it saw.

import { createAnthropic } from "@ai-sdk/anthropic";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const anthropic = createAnthropic({
  baseURL: process.env.OPENAI_BASE_URL,
  apiKey: process.env.OPENAI_API_KEY,
});

const request = {
  model: anthropic(process.argv[2]),
  providerOptions: { anthropic: { thinking: { type: "enabled", budgetTokens: 1024 } } },
  maxOutputTokens: 100,
  prompt: "Weather in Oslo and Rome?",
  stopWhen: stepCountIs(3),
  maxRetries: 0,
  onError: ({ error }) => {
    throw error;
  },
};
const weather = tool({
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => `sun in ${city}`,
});
const webSearch = anthropic.tools.webSearch_20250305();

const seen = [];
for (const run of [generateText, streamText]) {
  const steps = await (await run({ ...request, tools: { weather } })).steps;
  const sources = await (await run({ ...request, tools: { web_search: webSearch } })).sources;
  seen.push({
    answer: steps.at(-1).text,
    traces: steps.map((step) => step.reasoningText),
    finishes: steps.map((step) => step.finishReason),
    source: sources[0].url,
  });
}
console.log(JSON.stringify(seen));
