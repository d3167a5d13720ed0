//! Compares JSON values as JSON Schema does: `1` equals `1.0`, and the order of keys is ignored.

use std::cmp::Ordering;

use serde_json::{Number, Value};

use super::limits::{LimitReached, WorkBudget};

/// Bytes that are the same for two values exactly when the values are equal.
#[derive(PartialEq, Eq, Hash)]
pub struct EqualityKey(Vec<u8>);

impl EqualityKey {
    pub fn of(value: &Value, budget: &mut WorkBudget) -> Result<Self, LimitReached> {
        let mut key = Self(Vec::with_capacity(32));
        key.push_value(value, budget)?;
        Ok(key)
    }

    fn push_value(&mut self, value: &Value, budget: &mut WorkBudget) -> Result<(), LimitReached> {
        budget.spend(6)?;
        match value {
            Value::Null => self.0.push(b'n'),
            Value::Bool(flag) => self.0.push(u8::from(*flag)),
            Value::Number(number) => {
                let (float, integer) = exact(number);
                self.0.push(b'#');
                // Adding zero turns -0.0 into 0.0.
                self.0.extend((float + 0.0).to_le_bytes());
                self.0.extend((integer as u64).to_le_bytes());
            }
            Value::String(text) => self.push_text(text, budget)?,
            Value::Array(items) => {
                self.0.push(b'[');
                for item in items {
                    self.push_value(item, budget)?;
                }
                self.0.push(b']');
            }
            Value::Object(members) => {
                let comparisons = members.len().max(1).ilog2() as usize;
                for name in members.keys() {
                    budget.spend_on_text(name.len() * comparisons)?;
                    budget.spend(comparisons)?;
                }
                let mut members = Vec::from_iter(members);
                members.sort_unstable_by_key(|&(name, _)| name);
                self.0.push(b'{');
                for (name, member) in members {
                    self.push_text(name, budget)?;
                    self.push_value(member, budget)?;
                }
                self.0.push(b'}');
            }
        }
        Ok(())
    }

    fn push_text(&mut self, text: &str, budget: &mut WorkBudget) -> Result<(), LimitReached> {
        budget.spend_on_text(text.len())?;
        self.0.push(b'"');
        self.0.extend(text.as_bytes());
        // UTF-8 never holds this byte.
        self.0.push(0xff);
        Ok(())
    }
}

pub fn compare(left: &Number, right: &Number) -> Ordering {
    let ordering = exact(left).partial_cmp(&exact(right));
    ordering.expect("JSON has no NaN")
}

/// The integer tells apart the large integers that round to one float.
fn exact(number: &Number) -> (f64, i128) {
    let float = number.as_f64().unwrap_or_default();
    (float, number.as_i128().unwrap_or(float as i128))
}
