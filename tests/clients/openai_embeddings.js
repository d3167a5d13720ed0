// Embeddings through the `openai` package, which asks for base64 and decodes whatever comes.
// Usage: node openai_embeddings.js MODEL TEXTS_JSON. Prints the vectors.

import OpenAI from "openai";

const [model, texts] = process.argv.slice(2);
const reply = await new OpenAI({ maxRetries: 0 }).embeddings.create({ model, input: JSON.parse(texts) });
console.log(JSON.stringify(reply.data.map((item) => item.embedding)));
