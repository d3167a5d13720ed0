//! The same walk over every value of a text, with the tape and with each way that sonic-rs has.

use keln::json::{LenientDocument, LenientValue};
use sonic_rs::{JsonContainerTrait, JsonValueTrait, LazyValue, Value};

/// Returns how many values the text has.
type Walk = fn(&str) -> usize;

pub const WALKS: [(&str, Walk); 3] = [
    ("tape", |text| tape(LenientDocument::scan(text).root())),
    ("sonic-rs iterators", iterators),
    ("sonic-rs Value", |text| {
        tree(&sonic_rs::from_str(text).unwrap())
    }),
];

fn tape(value: LenientValue<'_>) -> usize {
    1 + if value.is_object() {
        value.entries().map(|(_, member)| tape(member)).sum()
    } else {
        value.items().map(tape).sum::<usize>()
    }
}

fn iterators(text: &str) -> usize {
    let inner = |value: LazyValue<'_>| match value.is_object() || value.is_array() {
        true => iterators(value.as_raw_str()),
        false => 1,
    };
    1 + if text.starts_with('{') {
        sonic_rs::to_object_iter(text)
            .map(|member| inner(member.unwrap().1))
            .sum()
    } else {
        sonic_rs::to_array_iter(text)
            .map(|item| inner(item.unwrap()))
            .sum::<usize>()
    }
}

fn tree(value: &Value) -> usize {
    1 + match (value.as_object(), value.as_array()) {
        (Some(object), _) => object.iter().map(|(_, member)| tree(member)).sum(),
        (_, Some(array)) => array.iter().map(tree).sum(),
        _ => 0,
    }
}
