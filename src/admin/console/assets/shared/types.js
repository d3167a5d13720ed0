// The API's records, as far as the pages read them. Amounts are decimal strings in USD.

/**
 * @typedef {object} Workspace
 * @property {number} id
 * @property {string} name
 * @property {"personal" | "team"} kind
 * @property {boolean} metered
 * @property {string} balance
 * @property {string} credited
 * @property {string} charged
 * @property {number | null} requests_per_minute
 * @property {number | null} tokens_per_minute
 * @property {number | null} concurrent_requests
 * @property {string} created_at
 */

/**
 * @typedef {object} Key
 * @property {number} id
 * @property {number | null} workspace_id
 * @property {string} name
 * @property {string} hint
 * @property {string[] | null} models
 * @property {string | null} spend_cap
 * @property {string} spent
 * @property {string} created_at
 * @property {string | null} expires_at
 * @property {string | null} revoked_at
 */

/** @typedef {{ workspace: Workspace, key: Key }} Session */
/** @typedef {{ time: string, amount: string, reference: string | null, refund_of: string | null }} Credit */
/** @typedef {{ route: string, purpose: string, outcome: string, cost: string }} Attempt */

/**
 * @typedef {object} Charge
 * @property {string} request_id
 * @property {string} time
 * @property {string} key_name
 * @property {string} model
 * @property {number} prompt_tokens
 * @property {number} cached_tokens
 * @property {number} completion_tokens
 * @property {number} reasoning_tokens
 * @property {number} searches
 * @property {string} input_price
 * @property {string} cached_price
 * @property {string} output_price
 * @property {string} search_price
 * @property {string} cost
 * @property {boolean} estimated
 * @property {string} outcome
 * @property {number | null} first_token_ms
 * @property {number} duration_ms
 * @property {Attempt[]} [attempts] For the operator alone.
 */

/**
 * @typedef {object} Usage
 * @property {string} [day]
 * @property {string} [model]
 * @property {number} [key_id]
 * @property {string} [key_name]
 * @property {number} requests
 * @property {number} prompt_tokens
 * @property {number} cached_tokens
 * @property {number} completion_tokens
 * @property {string} cost
 */

/**
 * @typedef {object} Revenue
 * @property {string} [day]
 * @property {string} [model]
 * @property {string} [route]
 * @property {number} requests
 * @property {number} attempts
 * @property {number} hedges
 * @property {number} failures
 * @property {string} revenue
 * @property {string} cost
 */

/**
 * @typedef {object} Model
 * @property {string} id
 * @property {"chat" | "embedding" | "rerank"} kind
 * @property {number} [dimensions]
 * @property {number} context_length
 * @property {string[]} input_modalities
 * @property {string[]} supported_parameters
 * @property {{ prompt: string, input_cache_read: string, completion: string }} pricing Per token.
 * @property {{ tps_p50: number, ttft_p50_ms: number }} [performance]
 */

/**
 * @typedef {object} Route
 * @property {string} model
 * @property {string} route
 * @property {string | null} engine
 * @property {string} state
 * @property {string} reason
 * @property {boolean} overflow
 * @property {number} in_flight
 * @property {number | null} max_concurrent
 * @property {{ waiting: number | null, kv_usage: number | null } | null} load
 * @property {number} error_rate
 * @property {{ p50: number, p99: number } | null} ttft_ms
 * @property {{ p50: number } | null} tokens_per_second
 * @property {{ attempts: number, hedges: number, failovers: number }} totals
 * @property {Verification} verification
 */

/**
 * @typedef {object} Standing
 * @property {"reference" | "pass" | "disputed" | "fail" | "unverified"} verdict
 * @property {string} reason
 * @property {boolean} overridden
 * @property {number} prompt_surplus
 * @property {boolean} explicit_system
 * @property {number | null} tokens
 * @property {string | null} checked_at
 * @property {string | null} obstacle
 */

/**
 * @typedef {object} Comparison
 * @property {"logprobs" | "greedy" | "fingerprint"} method
 * @property {number} distance
 * @property {number} noise
 * @property {number} limit
 * @property {number} prompts
 * @property {number} tokens_compared
 */

/** @typedef {Standing | Standing & Comparison} Verification */

export {};
