-- Money is in nano-dollars, times are Unix milliseconds, and days are whole days of Unix time.

CREATE TABLE ledger (
    secret BLOB NOT NULL,
    -- Rises with each change to a workspace or key, and is copied to the row that changed.
    revision INTEGER NOT NULL
) STRICT;

CREATE TABLE workspaces (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    lowercase_name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    metered INTEGER NOT NULL,
    requests_per_minute INTEGER,
    tokens_per_minute INTEGER,
    concurrent_requests INTEGER,
    credited INTEGER NOT NULL DEFAULT 0,
    charged INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    revision INTEGER NOT NULL
) STRICT;

CREATE TABLE keys (
    id INTEGER PRIMARY KEY,
    -- Null for an admin key.
    workspace_id INTEGER REFERENCES workspaces (id),
    name TEXT NOT NULL,
    hash BLOB NOT NULL UNIQUE,
    hint TEXT NOT NULL,
    -- A JSON array, or null for every model.
    models TEXT,
    spend_cap INTEGER,
    spent INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    revoked_at INTEGER,
    revision INTEGER NOT NULL
) STRICT;
CREATE INDEX keys_by_workspace ON keys (workspace_id);

CREATE TABLE credits (
    id INTEGER PRIMARY KEY,
    workspace_id INTEGER NOT NULL REFERENCES workspaces (id),
    created_at INTEGER NOT NULL,
    amount INTEGER NOT NULL,
    reference TEXT,
    -- The request whose charge this entry refunds.
    refund_of BLOB UNIQUE,
    UNIQUE (workspace_id, reference)
) STRICT;

-- Every index and constraint here slows each request, so there are few.
CREATE TABLE charges (
    id INTEGER PRIMARY KEY,
    request_id BLOB NOT NULL,
    requested_at INTEGER NOT NULL,
    workspace_id INTEGER NOT NULL,
    key_id INTEGER NOT NULL,
    model TEXT NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    searches INTEGER NOT NULL,
    input_price INTEGER NOT NULL,
    cached_price INTEGER NOT NULL,
    output_price INTEGER NOT NULL,
    search_price INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    first_token_ms INTEGER,
    duration_ms INTEGER NOT NULL,
    -- A JSON array of [route, purpose, outcome, cost].
    attempts TEXT NOT NULL
) STRICT;
CREATE INDEX charges_by_time ON charges (workspace_id, requested_at);
CREATE INDEX charges_by_key_and_model ON charges (workspace_id, key_id, model, requested_at);
CREATE INDEX charges_not_completed ON charges (workspace_id, outcome, requested_at, key_id, model)
    WHERE outcome <> 'completed';

CREATE TABLE daily_usage (
    workspace_id INTEGER NOT NULL,
    day INTEGER NOT NULL,
    key_id INTEGER NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    searches INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    PRIMARY KEY (workspace_id, day, key_id, model)
) STRICT, WITHOUT ROWID;

-- A request and its revenue count for the route that ended it.
CREATE TABLE daily_routes (
    day INTEGER NOT NULL,
    model TEXT NOT NULL,
    route TEXT NOT NULL,
    requests INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    hedges INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    revenue INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    PRIMARY KEY (day, model, route)
) STRICT, WITHOUT ROWID;

-- One row for each gateway process.
CREATE TABLE nodes (
    id INTEGER PRIMARY KEY,
    -- The last batch of charges that it wrote, so that none is written twice.
    batch INTEGER NOT NULL DEFAULT 0,
    -- The revision that it serves by.
    revision INTEGER NOT NULL DEFAULT 0,
    -- Its leases end with it.
    expires_at INTEGER NOT NULL DEFAULT 0
) STRICT;

-- The part of a workspace's balance, or of a key's spend cap, that one node may spend.
CREATE TABLE leases (
    owner_kind TEXT NOT NULL,
    owner_id INTEGER NOT NULL,
    node_id INTEGER NOT NULL,
    amount INTEGER NOT NULL,
    -- Requests on the node are waiting for more.
    short INTEGER NOT NULL,
    -- None of it will come back before the node gets more.
    stalled INTEGER NOT NULL,
    PRIMARY KEY (owner_kind, owner_id, node_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX leases_short ON leases (node_id) WHERE short = 1;

CREATE TABLE models (
    id TEXT PRIMARY KEY,
    added_at INTEGER NOT NULL
) STRICT;

CREATE TABLE route_verdicts (
    route TEXT PRIMARY KEY,
    verdict TEXT NOT NULL
) STRICT;

-- Entries are never changed or deleted.
CREATE TRIGGER credits_never_change BEFORE UPDATE ON credits
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER credits_never_go BEFORE DELETE ON credits
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER charges_never_change BEFORE UPDATE ON charges
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER charges_never_go BEFORE DELETE ON charges
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
