-- One row for each exported file whose charges were removed.
CREATE TABLE folds (
    id INTEGER PRIMARY KEY,
    created_at INTEGER NOT NULL,
    before_day INTEGER NOT NULL,
    sha256 TEXT NOT NULL UNIQUE,
    charges INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    -- This is 1 only within a transaction that removes charges.
    is_removing INTEGER NOT NULL
) STRICT;

-- The sums of the removed charges, which stand in for them in the audit.
CREATE TABLE folded_usage (
    workspace_id INTEGER NOT NULL,
    day INTEGER NOT NULL,
    key_id INTEGER NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    PRIMARY KEY (workspace_id, day, key_id, model)
) STRICT, WITHOUT ROWID;

CREATE INDEX folds_removing ON folds (is_removing);
DROP TRIGGER charges_never_go;
CREATE TRIGGER charges_never_go BEFORE DELETE ON charges
    WHEN NOT EXISTS (SELECT 1 FROM folds WHERE is_removing = 1)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
