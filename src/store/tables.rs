//! The columns of every table whose rows outlive a process.

pub struct Table {
    pub name: &'static str,
    pub columns: &'static [&'static str],
    /// How many of the leading columns identify a row.
    pub key_width: usize,
}

/// Each table comes after those that it refers to.
pub const DURABLE: &[Table] = &[
    LEDGER,
    WORKSPACES,
    KEYS,
    WORKSPACE_TERMS,
    KEY_TERMS,
    CHANGE_LOG,
    IDEMPOTENT_WRITES,
    CREDITS,
    CHARGES,
    DAILY_USAGE,
    DAILY_ROUTES,
    MODELS,
    ROUTE_VERDICTS,
    ROUTE_EVIDENCE,
    MODEL_FINGERPRINTS,
    REQUEST_RECORDS,
    FOLDS,
    FOLDED_USAGE,
    ALERTS,
];

const LEDGER: Table = Table {
    name: "ledger",
    columns: &["secret", "revision"],
    key_width: 1,
};

const WORKSPACES: Table = Table {
    name: "workspaces",
    columns: &[
        "id",
        "name",
        "lowercase_name",
        "kind",
        "metered",
        "requests_per_minute",
        "tokens_per_minute",
        "concurrent_requests",
        "credited",
        "charged",
        "created_at",
        "revision",
    ],
    key_width: 1,
};

const KEYS: Table = Table {
    name: "keys",
    columns: &[
        "id",
        "workspace_id",
        "name",
        "hash",
        "hint",
        "models",
        "spend_cap",
        "spent",
        "created_at",
        "expires_at",
        "revoked_at",
        "revision",
    ],
    key_width: 1,
};

pub const WORKSPACE_TERMS: Table = Table {
    name: "workspace_terms",
    columns: &[
        "workspace_id",
        "suspended",
        "budget",
        "budget_period",
        "discount",
        "models",
        "zero_retention",
        "low_balance",
    ],
    key_width: 1,
};

pub const KEY_TERMS: Table = Table {
    name: "key_terms",
    columns: &[
        "key_id",
        "is_owner",
        "budget",
        "budget_period",
        "previous_hash",
        "previous_expires_at",
        "operator_models",
        "operator_spend_cap",
        "operator_budget",
        "operator_budget_period",
        "operator_expires_at",
    ],
    key_width: 1,
};

pub const CHANGE_LOG: Table = Table {
    name: "change_log",
    columns: &[
        "id",
        "created_at",
        "action",
        "author_key_id",
        "author_name",
        "workspace_id",
        "key_id",
        "credit_id",
        "changes",
    ],
    key_width: 1,
};

pub const IDEMPOTENT_WRITES: Table = Table {
    name: "idempotent_writes",
    columns: &["id", "request_hash", "reply", "created_at"],
    key_width: 1,
};

pub const CREDITS: Table = Table {
    name: "credits",
    columns: &[
        "id",
        "workspace_id",
        "created_at",
        "amount",
        "reference",
        "refund_of",
    ],
    key_width: 1,
};

pub const CHARGES: Table = Table {
    name: "charges",
    columns: &[
        "id",
        "request_id",
        "requested_at",
        "workspace_id",
        "key_id",
        "model",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
        "reasoning_tokens",
        "searches",
        "input_price",
        "cached_price",
        "output_price",
        "search_price",
        "cost",
        "estimated",
        "outcome",
        "first_token_ms",
        "duration_ms",
        "attempts",
    ],
    key_width: 1,
};

const DAILY_USAGE: Table = Table {
    name: "daily_usage",
    columns: &[
        "workspace_id",
        "day",
        "key_id",
        "model",
        "requests",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
        "reasoning_tokens",
        "searches",
        "cost",
    ],
    key_width: 4,
};

const DAILY_ROUTES: Table = Table {
    name: "daily_routes",
    columns: &[
        "day", "model", "route", "requests", "attempts", "hedges", "failures", "revenue", "cost",
    ],
    key_width: 3,
};

const MODELS: Table = Table {
    name: "models",
    columns: &["id", "added_at"],
    key_width: 1,
};

const ROUTE_VERDICTS: Table = Table {
    name: "route_verdicts",
    columns: &["route", "verdict"],
    key_width: 1,
};

const ROUTE_EVIDENCE: Table = Table {
    name: "route_evidence",
    columns: &["route", "probes", "answers", "updated_at"],
    key_width: 1,
};

const MODEL_FINGERPRINTS: Table = Table {
    name: "model_fingerprints",
    columns: &["model", "fingerprint", "set_at"],
    key_width: 1,
};

pub const REQUEST_RECORDS: Table = Table {
    name: "request_records",
    columns: &["kind", "request_id", "record"],
    key_width: 2,
};

pub const FOLDS: Table = Table {
    name: "folds",
    columns: &[
        "id",
        "created_at",
        "before_day",
        "sha256",
        "charges",
        "cost",
        "is_removing",
    ],
    key_width: 1,
};

pub const FOLDED_USAGE: Table = Table {
    name: "folded_usage",
    columns: &["workspace_id", "day", "key_id", "model", "requests", "cost"],
    key_width: 4,
};

pub const ALERTS: Table = Table {
    name: "alerts",
    columns: &[
        "id",
        "subject",
        "workspace_id",
        "kind",
        "message",
        "data",
        "delivery",
        "attempts",
        "next_attempt_at",
    ],
    key_width: 1,
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::sql::Row;
    use crate::store::{Database, Store};

    /// A table or column that was left out would be lost when a ledger is copied.
    #[test]
    fn every_durable_table_and_column_of_the_schema_is_listed() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(&Database::Sqlite(folder.path().join("keln.db"))).unwrap();
        let statement = "SELECT tables.name || '.' || columns.name
             FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
             WHERE tables.type = 'table'
                 AND tables.name NOT IN ('migrations', 'nodes', 'leases', 'limit_claims')
             ORDER BY 1";
        let in_schema: Vec<String> = store.sql.query(statement, &[], Row::take).unwrap();
        let mut listed = Vec::new();
        for Table { name, columns, .. } in DURABLE {
            listed.extend(columns.iter().map(|column| format!("{name}.{column}")));
        }
        listed.sort();
        assert_eq!(listed, in_schema);
    }
}
