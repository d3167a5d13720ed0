-- A workspace with no row here has the default of each setting.
CREATE TABLE workspace_terms (
    workspace_id BIGINT PRIMARY KEY,
    suspended BIGINT NOT NULL,
    budget BIGINT,
    budget_period TEXT,
    -- In hundredths of a percent.
    discount BIGINT NOT NULL,
    -- A JSON array, or null for every model.
    models TEXT,
    zero_retention BIGINT NOT NULL,
    low_balance BIGINT
);

-- A key with no row here is no owner key, and the operator set all of its limits.
CREATE TABLE key_terms (
    key_id BIGINT PRIMARY KEY,
    is_owner BIGINT NOT NULL,
    budget BIGINT,
    budget_period TEXT,
    -- The secret before the last rotation, and when it stops working.
    previous_hash BYTEA UNIQUE,
    previous_expires_at BIGINT,
    -- The limits that an owner cannot raise.
    operator_models TEXT,
    operator_spend_cap BIGINT,
    operator_budget BIGINT,
    operator_budget_period TEXT,
    operator_expires_at BIGINT
);

CREATE INDEX daily_usage_by_key ON daily_usage (key_id, day);

CREATE TABLE idempotent_writes (
    id BYTEA PRIMARY KEY,
    request_hash BYTEA NOT NULL,
    -- Encrypted, since it may hold a new key's secret.
    reply TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX idempotent_writes_by_time ON idempotent_writes (created_at);

CREATE TABLE change_log (
    id BIGINT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    action TEXT NOT NULL,
    -- Null for a command.
    author_key_id BIGINT,
    author_name TEXT NOT NULL,
    workspace_id BIGINT,
    key_id BIGINT,
    credit_id BIGINT,
    -- A JSON object with `from` and `to` for each field.
    changes TEXT NOT NULL
);
CREATE INDEX change_log_by_workspace ON change_log (workspace_id, id);
CREATE TRIGGER change_log_never_changes BEFORE UPDATE OR DELETE OR TRUNCATE ON change_log
    EXECUTE FUNCTION refuse_change();
