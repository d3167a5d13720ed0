//! Reads libpq's two ways to name a PostgreSQL database: a URL, and `key=value` pairs.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::{Result, StoreError};

const URL_START: &str = "postgres://";
/// No file name begins with one of these and `=`. The last two are from other drivers' strings.
const USUAL_KEYS: [&str; 10] = [
    "host", "hostaddr", "port", "dbname", "user", "password", "service", "sslmode", "server",
    "database",
];

/// The values by libpq's names for them. `host`, `hostaddr` and `port` are lists with commas.
pub type ConnectionOptions = BTreeMap<String, String>;

/// Whether the text is meant as `key=value` pairs, even if it is not well formed.
pub fn is_pairs(text: &str) -> bool {
    let Some((first, rest)) = text.split_once('=') else {
        return false;
    };
    let first = first.trim().to_lowercase();
    let is_word = first
        .chars()
        .all(|c| c.is_ascii_lowercase() || c == '_' || c == ' ');
    USUAL_KEYS.contains(&first.as_str()) || (is_word && rest.contains('=') && rest.contains(' '))
}

/// No error repeats any of the text, since it may hold a password.
pub fn parse(text: &str) -> Result<ConnectionOptions> {
    let options = match text.strip_prefix(URL_START) {
        Some(rest) => parse_url(rest),
        None => parse_pairs(text),
    };
    let mut options = options.ok_or_else(|| {
        let advice = "write it as postgres://USER@HOST/NAME?key=value, or as host=HOST user=USER \
                      dbname=NAME with single quotes around a value that has spaces";
        StoreError::Invalid(advice.into())
    })?;
    options.retain(|_, value| !value.is_empty());
    Ok(options)
}

fn parse_url(rest: &str) -> Option<ConnectionOptions> {
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let (credentials, rest) = match rest.split_once('@') {
        // This `@` is in the query, as in `db/keln?user=a@b`.
        Some((before, _)) if ['/', '?', '='].iter().all(|&it| before.contains(it)) => ("", rest),
        parts => parts.unwrap_or(("", rest)),
    };
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, name) = place.split_once('/').unwrap_or((place, ""));
    let servers = servers
        .split(',')
        .map(|server| match server.rsplit_once(':') {
            Some((host, port)) if !server.ends_with(']') => (host.trim_matches(['[', ']']), port),
            _ => (server.trim_matches(['[', ']']), ""),
        });
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut options = ConnectionOptions::new();
    for (key, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", name),
    ] {
        options.insert(key.into(), decode(value)?);
    }
    let mut in_query = ConnectionOptions::new();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once('=')?;
        let (key, mut value) = (decode(key)?, decode(value)?);
        if let ("host" | "hostaddr" | "port", Some(earlier)) = (key.as_str(), in_query.get(&key)) {
            value = format!("{earlier},{value}");
        }
        in_query.insert(key, value);
    }
    options.extend(in_query);
    Some(options)
}

fn parse_pairs(mut text: &str) -> Option<ConnectionOptions> {
    let mut options = ConnectionOptions::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let (key, rest) = (key.trim(), rest.trim_start());
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphabetic() || c == '_') {
            return None;
        }
        let quoted = rest.strip_prefix('\'');
        let (mut characters, mut value) = (quoted.unwrap_or(rest).chars(), String::new());
        loop {
            match (characters.next(), quoted.is_some()) {
                (None, true) => return None,
                (None, false) | (Some('\''), true) => break,
                (Some(space), false) if space.is_whitespace() => break,
                (Some('\\'), _) => value.extend(characters.next()),
                (Some(character), _) => value.push(character),
            }
        }
        options.insert(key.to_lowercase(), value);
        text = characters.as_str();
    }
    Some(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_options() {
        for (url, pairs) in [
            ("postgres:///keln", "dbname=keln"),
            ("postgres://:6432", " port = 6432 user='' "),
            (
                "postgres://u:a%20'b@db/k",
                r"host=db user=u password='a \'b' dbname=k",
            ),
            ("postgres://u:a?b/c@db", "host=db user=u password=a?b/c"),
            (
                "postgres://a:1,[::1],[::2]:3/k",
                "host=a,::1,::2 port=1,,3 dbname=k",
            ),
            ("postgres://?host=a&host=b&port=1,2", "host=a,b port=1,2"),
            ("postgres://db/k?user=a@b", "HOST=db dbname=k user=a@b"),
            ("postgres://%2Frun%2Fpg/k", "host=/run/pg dbname=k"),
        ] {
            assert_eq!(parse(url).unwrap(), parse(pairs).unwrap(), "{url}");
        }
        assert_eq!(parse(r"password=a\ b\\").unwrap()["password"], r"a b\");
    }

    #[test]
    fn a_malformed_string_is_refused_without_being_repeated() {
        for text in [
            "password='secret",
            "password=a secret",
            "postgres://db?secret",
        ] {
            assert!(!parse(text).unwrap_err().to_string().contains("secret"));
        }
    }
}
