// A tool loop through the Vercel AI SDK's OpenRouter provider, collected and streamed.
// Usage: node ai_sdk.js MODEL. Prints what it saw.

import { createOpenRouter } from "@openrouter/ai-sdk-provider";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const openrouter = createOpenRouter({
  baseURL: process.env.OPENAI_BASE_URL,
  apiKey: process.env.OPENAI_API_KEY,
});

const request = {
  model: openrouter(process.argv[2], {
    reasoning: { effort: "low" },
    provider: { order: ["somewhere"] },
    usage: { include: true },
  }),
  system: "Use the tool.",
  prompt: "Weather in Oslo and Rome?",
  tools: {
    weather: tool({
      inputSchema: z.object({ city: z.string() }),
      execute: ({ city }) => `sun in ${city}`,
    }),
  },
  stopWhen: stepCountIs(3),
  maxRetries: 0,
  onError: ({ error }) => {
    throw error;
  },
};

const seen = [];
for (const run of [generateText, streamText]) {
  const steps = await (await run(request)).steps;
  seen.push({
    answer: steps.at(-1).text,
    traces: steps.map((step) => step.reasoningText),
    finishes: steps.map((step) => step.finishReason),
    cost: steps.at(-1).providerMetadata.openrouter.usage.cost,
  });
}
console.log(JSON.stringify(seen));
