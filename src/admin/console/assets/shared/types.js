// The API's records, as far as the pages read them. Amounts are decimal strings in USD.

/**
 * @typedef {object} Budget
 * @property {string | null} budget
 * @property {"day" | "week" | "month" | null} budget_period
 * @property {string | null} budget_spent
 * @property {string | null} budget_resets_at
 * @property {boolean | null} budget_used_up
 */

/**
 * @typedef {object} WorkspaceFields
 * @property {number} id
 * @property {string} name
 * @property {"personal" | "team"} kind
 * @property {boolean} metered
 * @property {boolean} suspended
 * @property {string} balance
 * @property {string} credited
 * @property {string} charged
 * @property {string} discount In percent.
 * @property {string[] | null} models
 * @property {boolean} zero_retention
 * @property {number | null} requests_per_minute
 * @property {number | null} tokens_per_minute
 * @property {number | null} concurrent_requests
 * @property {string} created_at
 */

/**
 * @typedef {object} KeyFields
 * @property {number} id
 * @property {number | null} workspace_id
 * @property {string} name
 * @property {string} hint
 * @property {boolean} owner
 * @property {"active" | "revoked" | "expired" | "cap_spent" | "budget_spent"} status
 * @property {string[] | null} models
 * @property {string | null} spend_cap
 * @property {string} spent
 * @property {Record<"models" | "spend_cap" | "budget" | "expires_at", unknown>} operator_limits
 * @property {string} created_at
 * @property {string | null} expires_at
 * @property {string | null} previous_expires_at
 * @property {string | null} revoked_at
 */

/** @typedef {WorkspaceFields & Budget} Workspace */
/** @typedef {KeyFields & Budget} Key */
/** @typedef {{ workspace: Workspace, key: Key }} Session */
/** @typedef {{ time: string, kind: "credit" | "debit" | "refund", amount: string, reference: string | null, refund_of: string | null }} Credit */
/** @typedef {{ daily_spend: string, days_left: number | null, low: boolean }} Pace */
/** @typedef {{ time: string, type: string, message: string, delivery?: string }} Alert */
/** @typedef {{ time: string, before: string, sha256: string, charges: number, cost: string }} Fold */
/** @typedef {{ time: string, requests: number, errors: number, first_token_ms: { p50: number, p95: number } | null }} Step */
/** @typedef {Omit<Step, "time"> & { model: string, steps: Step[] }} Hour */

/**
 * @typedef {object} Statement
 * @property {number} workspace_id
 * @property {string} workspace
 * @property {string} opening_balance
 * @property {string} credits
 * @property {string} debits
 * @property {string} charges
 * @property {string} refunds
 * @property {string} closing_balance
 * @property {Usage[]} models
 */

/**
 * @typedef {object} Change
 * @property {string} time
 * @property {string} action
 * @property {{ key_id: number | null, name: string }} author
 * @property {number | null} workspace_id
 * @property {string | null} workspace
 * @property {string | null} key_name
 * @property {Record<string, { from: unknown, to: unknown }>} changes
 */

/**
 * @typedef {object} CacheMiss
 * @property {"first_turn" | "prompt_changed" | "not_cached" | "another_route" | "evicted" | null} [cache_miss]
 * @property {number | null} [changed_message]
 */

/**
 * The optional fields are missing once the request's record has gone, and only its charge is left.
 * @typedef {object} AttemptFields
 * @property {string} route
 * @property {string} purpose
 * @property {string} outcome
 * @property {string} cost
 * @property {string} [reason]
 * @property {number} [start_ms]
 * @property {number | null} [predicted_ms]
 * @property {number | null} [first_token_ms]
 * @property {number} [duration_ms]
 * @property {string | null} [cause]
 * @property {number | null} [status]
 * @property {string | null} [engine_error]
 * @property {string[]} [repairs]
 */

/**
 * @typedef {object} RequestFields
 * @property {string} request_id
 * @property {"record" | "charge"} source
 * @property {string} time
 * @property {number} key_id
 * @property {string | null} model
 * @property {string} outcome
 * @property {string | null} [error]
 * @property {number | null} [wait_ms]
 * @property {number | null} first_token_ms
 * @property {number} duration_ms
 * @property {boolean} charged
 * @property {boolean} refunded
 * @property {string | null} cost
 * @property {number | null} prompt_tokens
 * @property {number | null} cached_tokens
 * @property {string} [workspace] This and the next two are for the operator alone.
 * @property {number} [workspace_id]
 * @property {Attempt[]} [attempts]
 */

/** @typedef {AttemptFields & CacheMiss} Attempt */
/** @typedef {RequestFields & CacheMiss} RequestRecord */

/**
 * @typedef {object} Charge
 * @property {string} request_id
 * @property {string} time
 * @property {number} key_id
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
 * @property {boolean} refunded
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
 * @property {string} refunds
 */

/**
 * @typedef {object} Revenue
 * @property {string} [day]
 * @property {string} [model]
 * @property {string} [route]
 * @property {string} [workspace]
 * @property {number} [workspace_id]
 * @property {number} requests
 * @property {number} attempts
 * @property {number} hedges
 * @property {number} failures
 * @property {string} revenue
 * @property {string} refunds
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
