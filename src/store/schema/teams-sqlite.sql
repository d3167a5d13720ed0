-- A workspace with no row here has the default of each setting.
CREATE TABLE workspace_terms (
    workspace_id INTEGER PRIMARY KEY,
    suspended INTEGER NOT NULL,
    budget INTEGER,
    budget_period TEXT,
    -- In hundredths of a percent.
    discount INTEGER NOT NULL,
    -- A JSON array, or null for every model.
    models TEXT,
    zero_retention INTEGER NOT NULL,
    low_balance INTEGER
) STRICT;

-- A key with no row here is no owner key, and the operator set all of its limits.
CREATE TABLE key_terms (
    key_id INTEGER PRIMARY KEY,
    is_owner INTEGER NOT NULL,
    budget INTEGER,
    budget_period TEXT,
    -- The secret before the last rotation, and when it stops working.
    previous_hash BLOB UNIQUE,
    previous_expires_at INTEGER,
    -- The limits that an owner cannot raise.
    operator_models TEXT,
    operator_spend_cap INTEGER,
    operator_budget INTEGER,
    operator_budget_period TEXT,
    operator_expires_at INTEGER
) STRICT;

CREATE INDEX daily_usage_by_key ON daily_usage (key_id, day);

CREATE TABLE idempotent_writes (
    id BLOB PRIMARY KEY,
    request_hash BLOB NOT NULL,
    -- Encrypted, since it may hold a new key's secret.
    reply TEXT NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;
CREATE INDEX idempotent_writes_by_time ON idempotent_writes (created_at);

CREATE TABLE change_log (
    id INTEGER PRIMARY KEY,
    created_at INTEGER NOT NULL,
    action TEXT NOT NULL,
    -- Null for a command.
    author_key_id INTEGER,
    author_name TEXT NOT NULL,
    workspace_id INTEGER,
    key_id INTEGER,
    credit_id INTEGER,
    -- A JSON object with `from` and `to` for each field.
    changes TEXT NOT NULL
) STRICT;
CREATE INDEX change_log_by_workspace ON change_log (workspace_id, id);
CREATE TRIGGER change_log_never_changes BEFORE UPDATE ON change_log
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER change_log_never_goes BEFORE DELETE ON change_log
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
