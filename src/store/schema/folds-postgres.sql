-- One row for each exported file whose charges were removed.
CREATE TABLE folds (
    id BIGINT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    before_day BIGINT NOT NULL,
    sha256 TEXT NOT NULL UNIQUE,
    charges BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    -- This is 1 only within a transaction that removes charges.
    is_removing BIGINT NOT NULL
);

-- The sums of the removed charges, which stand in for them in the audit.
CREATE TABLE folded_usage (
    workspace_id BIGINT NOT NULL,
    day BIGINT NOT NULL,
    key_id BIGINT NOT NULL,
    model TEXT NOT NULL,
    requests BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, day, key_id, model)
);

-- Replacing the trigger itself would lock `charges` against running gateways.
CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_TABLE_NAME = 'charges' AND TG_OP = 'DELETE'
        AND EXISTS (SELECT 1 FROM folds WHERE is_removing = 1) THEN
        RETURN NULL;
    END IF;
    RAISE EXCEPTION 'the ledger is append-only';
END $$;
