//! The header that names the fields which had no effect.

use crate::canonical::InertFields;

/// The value of `x-keln-inert-params`; `None` if every field had an effect.
pub fn inert_header(fields: &InertFields) -> Option<String> {
    let names = fields.names().chain(fields.is_cut().then_some("..."));
    let mut header: String = names.flat_map(|name| [name, ","]).collect();
    header.pop().map(|_| header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inert_names_are_safe_unique_and_bounded() {
        let mut inert = InertFields::default();
        assert_eq!(inert_header(&inert), None);
        for field in ["route", "a\r\nb: c,d", "route", ""] {
            inert.add(field);
        }
        assert_eq!(inert_header(&inert).unwrap(), "route,a__b__c_d,_");

        for n in 0..1000 {
            inert.add(format!("field_{n}"));
        }
        let header = inert_header(&inert).unwrap();
        assert!(header.len() < 1100 && header.ends_with(",..."));
    }
}
