-- A ledger as version 1 wrote it: one workspace, credit, key and charge.
PRAGMA foreign_keys = OFF;
BEGIN TRANSACTION;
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
INSERT INTO "charges" VALUES(1,X'01A2CCDB064F0967A346F8E5901B2AD6',1798733235791,1,1,'test/model',10,0,3,0,0,1000000000,100000000,2000000000,0,16000,0,'completed',40,40,'[["a","first","finished",0]]');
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
INSERT INTO "credits" VALUES(1,1,1798733235416,5000000000,'invoice-1',NULL);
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
INSERT INTO "daily_routes" VALUES(20818,'test/model','a',1,1,0,0,16000,0);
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
INSERT INTO "daily_usage" VALUES(1,20818,1,'test/model',1,10,0,3,0,0,16000);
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
INSERT INTO "keys" VALUES(1,1,'ci',X'46CEE17AA95E6E619F343E5AD643EE55B08F21B06C5E20EC824BA3DF91DCED6F','sk-keln-…cb57','["test/model"]',1000000000,16000,1798733235467,NULL,NULL,2);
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
CREATE TABLE ledger (
    secret BLOB NOT NULL,
    -- Rises with each change to a workspace or key, and is copied to the row that changed.
    revision INTEGER NOT NULL
) STRICT;
INSERT INTO "ledger" VALUES(X'84E5E3B52115B8F5CABACC9F3F26D9A27794F56D85549385DCE4AB8E2F4DAE78',2);
CREATE TABLE migrations (version INTEGER PRIMARY KEY) STRICT;
INSERT INTO "migrations" VALUES(1);
CREATE TABLE models (
    id TEXT PRIMARY KEY,
    added_at INTEGER NOT NULL
) STRICT;
INSERT INTO "models" VALUES('test/model',1798733235513);
CREATE TABLE nodes (
    id INTEGER PRIMARY KEY,
    -- The last batch of charges that it wrote, so that none is written twice.
    batch INTEGER NOT NULL DEFAULT 0,
    -- The revision that it serves by.
    revision INTEGER NOT NULL DEFAULT 0,
    -- Its leases end with it.
    expires_at INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE TABLE route_verdicts (
    route TEXT PRIMARY KEY,
    verdict TEXT NOT NULL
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
INSERT INTO "workspaces" VALUES(1,'acme','acme','team',1,600,NULL,NULL,5000000000,16000,1798733235371,1);
CREATE INDEX keys_by_workspace ON keys (workspace_id);
CREATE INDEX charges_by_time ON charges (workspace_id, requested_at);
CREATE INDEX charges_by_key_and_model ON charges (workspace_id, key_id, model, requested_at);
CREATE INDEX charges_not_completed ON charges (workspace_id, outcome, requested_at)
    WHERE outcome <> 'completed';
CREATE INDEX leases_short ON leases (node_id) WHERE short = 1;
CREATE TRIGGER credits_never_change BEFORE UPDATE ON credits
                 BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER credits_never_go BEFORE DELETE ON credits
                 BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER charges_never_change BEFORE UPDATE ON charges
                 BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER charges_never_go BEFORE DELETE ON charges
                 BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
COMMIT;
