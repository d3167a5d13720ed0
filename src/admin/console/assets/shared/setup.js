// What a client needs in order to use a model through this gateway, ready to paste.

import { div, html } from "../ui/dom.js";
import { card, copyButton, segmented } from "../ui/widgets.js";

/** @import { Model } from "./types.js" */
/** @typedef {{ label: string, where: string, text: (origin: string, model: Model) => string }} Client */

const MESSAGES = [{ role: "user", content: "Hello" }];
const RANKING = { query: "capital of France", documents: ["Paris", "Rome"] };

/** A JSON string or list is also one in Python and JavaScript, and a JSON string is one in TOML. */
const literal = JSON.stringify;

/** @param {string} text */
const shellWord = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/**
 * @param {string} path
 * @param {object} fields
 * @returns {Client}
 */
function curl(path, fields) {
  /** @type {Client["text"]} */
  const text = (origin, { id }) =>
    [
      `curl ${shellWord(origin + path)}`,
      '-H "Authorization: Bearer $KELN_API_KEY"',
      '-H "Content-Type: application/json"',
      `-d ${shellWord(literal({ model: id, ...fields }))}`,
    ].join(" \\\n  ");
  return { label: "curl", where: "Run this in a terminal.", text };
}

/**
 * @param {string} label
 * @param {string} constructor With its module, which is also the name of its package.
 * @param {string} root
 * @param {(model: string) => string} call
 * @param {string} result
 * @returns {Client}
 */
function python(label, constructor, root, call, result) {
  const [module] = constructor.split(".");
  return {
    label,
    where: `Run this with Python, after pip install ${module}.`,
    text: (origin, { id }) => `import os
import ${module}

client = ${constructor}(base_url=${literal(origin + root)}, api_key=os.environ["KELN_API_KEY"])
reply = client.${call(literal(id))}
print(reply.${result})`,
  };
}

/**
 * @param {(model: string) => string} call
 * @param {string} result
 * @returns {Client}
 */
function javascript(call, result) {
  return {
    label: "JavaScript",
    where: "Run this as a module with Node.js, after npm install openai.",
    text: (origin, { id }) => `import OpenAI from "openai";

const client = new OpenAI({ baseURL: ${literal(`${origin}/v1`)}, apiKey: process.env.KELN_API_KEY });
const reply = await client.${call(literal(id))};
console.log(reply.${result});`,
  };
}

/** @type {Client} */
const codex = {
  label: "Codex",
  where: "Put this in ~/.codex/config.toml, and run codex.",
  text: (origin, { id, context_length }) => `model = ${literal(id)}
model_provider = "keln"
model_context_window = ${context_length}

[model_providers.keln]
name = "keln"
base_url = ${literal(`${origin}/v1`)}
env_key = "KELN_API_KEY"
wire_api = "responses"`,
};

/** @type {Client} */
const claudeCode = {
  label: "Claude Code",
  where: "Set these in a terminal, and run claude. It needs no login.",
  text: (origin, { id, context_length }) => `export ANTHROPIC_BASE_URL=${shellWord(origin)}
export ANTHROPIC_AUTH_TOKEN=$KELN_API_KEY
export ANTHROPIC_MODEL=${shellWord(id)}
export ANTHROPIC_DEFAULT_OPUS_MODEL=$ANTHROPIC_MODEL
export ANTHROPIC_DEFAULT_SONNET_MODEL=$ANTHROPIC_MODEL
export ANTHROPIC_DEFAULT_FABLE_MODEL=$ANTHROPIC_MODEL
export ANTHROPIC_DEFAULT_HAIKU_MODEL=$ANTHROPIC_MODEL
export CLAUDE_CODE_MAX_CONTEXT_TOKENS=${context_length}
export ENABLE_TOOL_SEARCH=false
export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1`,
};

/** @param {string[]} fields */
const parted = (...fields) => `\n${fields.map((field) => `    ${field},\n`).join("")}`;
const HELLO = '[{"role": "user", "content": "Hello"}]';

/** @type {Record<Model["kind"], Record<string, Client>>} */
const CLIENTS = {
  chat: {
    curl: curl("/v1/chat/completions", { messages: MESSAGES }),
    python: python("Python", "openai.OpenAI", "/v1", (model) => `chat.completions.create(${parted(`model=${model}`, `messages=${HELLO}`)})`, "choices[0].message.content"),
    javascript: javascript((model) => `chat.completions.create({${parted(`model: ${model}`, `messages: ${HELLO}`)}})`, "choices[0].message.content"),
    anthropic: python("Anthropic SDK", "anthropic.Anthropic", "", (model) => `messages.create(${parted(`model=${model}`, "max_tokens=1024", `messages=${HELLO}`)})`, "content[-1].text"),
    codex,
    "claude-code": claudeCode,
  },
  embedding: {
    curl: curl("/v1/embeddings", { input: "Hello" }),
    python: python("Python", "openai.OpenAI", "/v1", (model) => `embeddings.create(model=${model}, input="Hello")`, "data[0].embedding"),
    javascript: javascript((model) => `embeddings.create({ model: ${model}, input: "Hello" })`, "data[0].embedding"),
  },
  rerank: {
    curl: curl("/v1/rerank", RANKING),
    cohere: python("Cohere SDK", "cohere.ClientV2", "", (model) => `rerank(${parted(`model=${model}`, `query=${literal(RANKING.query)}`, `documents=${literal(RANKING.documents)}`)})`, "results"),
  },
};

/**
 * @param {string} origin
 * @param {Model} model
 */
export function sampleCommand(origin, model) {
  return CLIENTS[model.kind].curl.text(origin, model);
}

/**
 * @param {import("./viewer.js").Visit} visit
 * @param {string} origin The address of the public listener.
 * @param {Model} model
 */
export function setupCard({ query, change }, origin, model) {
  const clients = CLIENTS[model.kind];
  const chosen = Object.hasOwn(clients, query.client) ? query.client : "curl";
  const labels = Object.fromEntries(Object.entries(clients).map(([id, { label }]) => [id, label]));
  const text = html("pre", {}, clients[chosen].text(origin, model));
  const lacksTools = [codex, claudeCode].includes(clients[chosen]) && !model.supported_parameters.includes("tools");
  const advice = html("p", { class: "muted" }, "Put your key in ", html("code", {}, "KELN_API_KEY"), `. ${clients[chosen].where}`);
  const warning = lacksTools && html("p", { class: "notice warn" }, `${clients[chosen].label} needs tools, which this model does not offer.`);
  const body = div("padded stack", warning, div("row toolbar", advice, copyButton(text)), text);
  return card("Set up a client", segmented("Client", labels, chosen, (client) => change({ client })), body);
}
