//! Records as CSV, a page at a time.

use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Value, json};

use super::{AttemptRecord, ChargeRecord};

/// What a workspace may see of a charge.
pub const COLUMNS: [&str; 20] = [
    "request_id",
    "time",
    "key_id",
    "key_name",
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
    "refunded",
];

/// All that the ledger holds of a charge. Names are left out, since they can change.
pub(super) static ARCHIVE_COLUMNS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let stored = COLUMNS.into_iter();
    let stored = stored.filter(|column| !["key_name", "refunded"].contains(column));
    (["workspace_id"]
        .into_iter()
        .chain(stored)
        .chain(["attempts"]))
    .collect()
});

pub fn csv_header(columns: &[&str]) -> Vec<u8> {
    (columns.join(",") + "\n").into_bytes()
}

/// Writes the fields of each row that `columns` names.
pub fn csv_rows(columns: &[&str], rows: impl IntoIterator<Item: Serialize>) -> Vec<u8> {
    const INFALLIBLE: &str = "rows of one length are written to memory";
    let mut csv = csv::Writer::from_writer(Vec::new());
    for row in rows {
        let row = json!(row);
        let cells = columns.iter().map(|column| match &row[column] {
            Value::Null => String::new(),
            Value::String(text) => spreadsheet_safe(text.clone()),
            other => other.to_string(),
        });
        csv.write_record(cells).expect(INFALLIBLE);
    }
    csv.into_inner().expect(INFALLIBLE)
}

pub(super) fn archive_rows(workspace_id: u64, charges: &[ChargeRecord]) -> Vec<u8> {
    #[derive(Serialize)]
    struct ArchivedCharge<'a> {
        workspace_id: u64,
        #[serde(flatten)]
        charge: &'a ChargeRecord,
        attempts: &'a [AttemptRecord],
    }
    let rows = charges.iter().map(|charge| ArchivedCharge {
        workspace_id,
        charge,
        attempts: &charge.attempts,
    });
    csv_rows(&ARCHIVE_COLUMNS, rows)
}

/// A spreadsheet would run a cell that begins like a formula. A negative amount stays a number.
pub fn spreadsheet_safe(cell: String) -> String {
    let is_formula = cell.starts_with(['=', '+', '-', '@', '\t', '\r']);
    let is_decimal = |digits: &str| digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'.'));
    if is_formula && !cell.strip_prefix('-').is_some_and(is_decimal) {
        return format!("'{cell}");
    }
    cell
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_negative_amount_may_begin_like_a_formula() {
        for name in ["=A1", "@x", "+15550100", "-inf", "-1+1"] {
            assert_eq!(spreadsheet_safe(name.into()), format!("'{name}"));
        }
        assert_eq!(spreadsheet_safe("-0.5".into()), "-0.5");
    }
}
