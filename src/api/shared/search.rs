//! The options of a web search.

use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::SearchOptions;
use crate::json::{Object, Value};

const DOMAINS_MAX: usize = 100;
/// This is room for the longest name in DNS, written in any script.
const DOMAIN_BYTES_MAX: usize = 1024;

/// OpenAI's options, which are the same in `web_search_options` and on the `web_search` tool.
pub fn options(fields: Object, field: &'static str) -> Result<SearchOptions, DecodeError> {
    let sizes = [("low", Some(3)), ("medium", None), ("high", Some(10))];
    let results_max = fields.optional("search_context_size", |size| size.keyword(&sizes))?;
    let allowed_domains = match fields.optional("filters", Value::object)? {
        Some(filters) => filters.optional("allowed_domains", domains)?,
        None => None,
    };
    Ok(SearchOptions {
        field,
        results_max: results_max.flatten(),
        allowed_domains: allowed_domains.unwrap_or_default(),
        ..SearchOptions::default()
    })
}

/// Bare lowercase hosts, also where a whole URL was pasted.
pub fn domains(field: Value) -> Result<Vec<String>, DecodeError> {
    if field.array()?.count() > DOMAINS_MAX {
        return Err(field.invalid(&format!("can hold at most {DOMAINS_MAX} domains")));
    }
    let domain = |element: Value| {
        let typed = element.string()?;
        let host = typed.split_once("://").map_or(&*typed, |(_, rest)| rest);
        let host = host.split('/').next().unwrap_or_default();
        let host = host.trim().trim_start_matches("*.");
        let invalid = || element.invalid("must be a domain, such as example.com");
        if host.len() > DOMAIN_BYTES_MAX {
            return Err(invalid());
        }
        // Normalizing a name can turn one character into eighteen, of four bytes each.
        field.budget().use_briefly(128 * host.len())?;
        field
            .budget()
            .keep(32 * host.len() + 4 * size_of::<String>())?;
        let host = url::Host::parse(host).map_err(|_| invalid())?;
        Ok(host.to_string())
    };
    field.array()?.map(domain).collect()
}
