-- Money is in nano-dollars, times are Unix milliseconds, and days are whole days of Unix time.

CREATE TABLE ledger (
    secret BYTEA NOT NULL,
    -- Rises with each change to a workspace or key, and is copied to the row that changed.
    revision BIGINT NOT NULL
);

CREATE TABLE workspaces (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL,
    lowercase_name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    metered BIGINT NOT NULL,
    requests_per_minute BIGINT,
    tokens_per_minute BIGINT,
    concurrent_requests BIGINT,
    credited BIGINT NOT NULL DEFAULT 0,
    charged BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    revision BIGINT NOT NULL
);

CREATE TABLE keys (
    id BIGINT PRIMARY KEY,
    -- Null for an admin key.
    workspace_id BIGINT REFERENCES workspaces (id),
    name TEXT NOT NULL,
    hash BYTEA NOT NULL UNIQUE,
    hint TEXT NOT NULL,
    -- A JSON array, or null for every model.
    models TEXT,
    spend_cap BIGINT,
    spent BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    revoked_at BIGINT,
    revision BIGINT NOT NULL
);
CREATE INDEX keys_by_workspace ON keys (workspace_id);

CREATE TABLE credits (
    id BIGINT PRIMARY KEY,
    workspace_id BIGINT NOT NULL REFERENCES workspaces (id),
    created_at BIGINT NOT NULL,
    amount BIGINT NOT NULL,
    reference TEXT,
    -- The request whose charge this entry refunds.
    refund_of BYTEA UNIQUE,
    UNIQUE (workspace_id, reference)
);

-- Every index and constraint here slows each request, so there are few.
CREATE TABLE charges (
    id BIGINT PRIMARY KEY,
    request_id BYTEA NOT NULL,
    requested_at BIGINT NOT NULL,
    workspace_id BIGINT NOT NULL,
    key_id BIGINT NOT NULL,
    model TEXT NOT NULL,
    prompt_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    completion_tokens BIGINT NOT NULL,
    reasoning_tokens BIGINT NOT NULL,
    searches BIGINT NOT NULL,
    input_price BIGINT NOT NULL,
    cached_price BIGINT NOT NULL,
    output_price BIGINT NOT NULL,
    search_price BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    estimated BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    first_token_ms BIGINT,
    duration_ms BIGINT NOT NULL,
    -- A JSON array of [route, purpose, outcome, cost].
    attempts TEXT NOT NULL
);
CREATE INDEX charges_by_time ON charges (workspace_id, requested_at);
CREATE INDEX charges_by_key_and_model ON charges (workspace_id, key_id, model, requested_at);
CREATE INDEX charges_not_completed ON charges (workspace_id, outcome, requested_at, key_id, model)
    WHERE outcome <> 'completed';

CREATE TABLE daily_usage (
    workspace_id BIGINT NOT NULL,
    day BIGINT NOT NULL,
    key_id BIGINT NOT NULL,
    model TEXT NOT NULL,
    requests BIGINT NOT NULL,
    prompt_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    completion_tokens BIGINT NOT NULL,
    reasoning_tokens BIGINT NOT NULL,
    searches BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, day, key_id, model)
);

-- A request and its revenue count for the route that ended it.
CREATE TABLE daily_routes (
    day BIGINT NOT NULL,
    model TEXT NOT NULL,
    route TEXT NOT NULL,
    requests BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    hedges BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    revenue BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (day, model, route)
);

-- One row for each gateway process.
CREATE TABLE nodes (
    id BIGINT PRIMARY KEY,
    -- The last batch of charges that it wrote, so that none is written twice.
    batch BIGINT NOT NULL DEFAULT 0,
    -- The revision that it serves by.
    revision BIGINT NOT NULL DEFAULT 0,
    -- Its leases end with it.
    expires_at BIGINT NOT NULL DEFAULT 0
);

-- The part of a workspace's balance, or of a key's spend cap, that one node may spend.
CREATE TABLE leases (
    owner_kind TEXT NOT NULL,
    owner_id BIGINT NOT NULL,
    node_id BIGINT NOT NULL,
    amount BIGINT NOT NULL,
    -- Requests on the node are waiting for more.
    short BIGINT NOT NULL,
    -- None of it will come back before the node gets more.
    stalled BIGINT NOT NULL,
    PRIMARY KEY (owner_kind, owner_id, node_id)
);
CREATE INDEX leases_short ON leases (node_id) WHERE short = 1;

CREATE TABLE models (
    id TEXT PRIMARY KEY,
    added_at BIGINT NOT NULL
);

CREATE TABLE route_verdicts (
    route TEXT PRIMARY KEY,
    verdict TEXT NOT NULL
);

-- Entries are never changed or deleted.
CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN RAISE EXCEPTION 'the ledger is append-only'; END $$;
CREATE TRIGGER credits_never_change BEFORE UPDATE OR DELETE OR TRUNCATE ON credits
    EXECUTE FUNCTION refuse_change();
CREATE TRIGGER charges_never_change BEFORE UPDATE OR DELETE OR TRUNCATE ON charges
    EXECUTE FUNCTION refuse_change();
