//! Charges as CSV, a page at a time.

use serde_json::Value;

use super::ChargeRecord;

/// What a workspace may see of a charge.
pub const COLUMNS: [&str; 19] = [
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
];

pub fn csv_header() -> Vec<u8> {
    (COLUMNS.join(",") + "\n").into_bytes()
}

pub fn csv_rows(charges: &[ChargeRecord]) -> Vec<u8> {
    const INFALLIBLE: &str = "rows of one length are written to memory";
    let mut csv = csv::Writer::from_writer(Vec::new());
    for charge in charges {
        let charge = serde_json::json!(charge);
        let cells = COLUMNS.map(|column| match &charge[column] {
            Value::Null => String::new(),
            Value::String(text) => spreadsheet_safe(text.clone()),
            other => other.to_string(),
        });
        csv.write_record(cells).expect(INFALLIBLE);
    }
    csv.into_inner().expect(INFALLIBLE)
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
