//! What the model sees of search: a function, and its output.

use bytes::Bytes;

use crate::canonical::{SearchResult, Tool};
use crate::json::{RawJson, Text};

const NAME: &str = "web_search";
const DESCRIPTION: &str = "Search the web for current information. In your answer, cite each \
    result that you use as a Markdown link with its exact URL.";
const PARAMETERS: &str = r#"{"type":"object","properties":{"query":{"type":"string","description":"What to search for, in a few words"}},"required":["query"]}"#;

/// These are Brave's limits. They apply to every back end, so that all behave alike.
pub(super) const QUERY_CHARS_MAX: usize = 400;
pub(super) const QUERY_WORDS_MAX: usize = 50;

const FAILED: &str = "The search failed. Answer without it, and say that you could not search.";
const NOTHING_FOUND: &str = "The search found nothing.";
pub const NO_MORE: &str = "No more searches can be made. Answer now, with what you have.";
const NO_ROOM: &str = "There is no room for more search results. Answer now.";
/// Below this a snippet says too little, and it is better to show fewer results.
const SNIPPET_BYTES_MIN: usize = 120;

/// The search function, under a name that none of the client's tools has.
pub fn tool(client_tools: &[Tool]) -> Tool {
    let taken: std::collections::HashSet<_> = client_tools
        .iter()
        .map(|tool| tool.name.decode().to_ascii_lowercase())
        .collect();
    let numbered = (2..).map(|number| format!("{NAME}_{number}"));
    let mut names = std::iter::once(NAME.to_owned()).chain(numbered);
    let name = names.find(|name| !taken.contains(name));
    Tool {
        name: Text::encode(&name.expect("the names never run out")),
        description: Some(DESCRIPTION.into()),
        parameters: Some(RawJson(Bytes::from_static(PARAMETERS.as_bytes()))),
        strict: false,
    }
}

/// The query in a call's arguments, on one line and cut to a length that back ends accept.
pub fn query(arguments: &Text) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Arguments {
        query: String,
    }
    let Arguments { query } = serde_json::from_str(&arguments.decode()).ok()?;
    let words: Vec<_> = query.split_whitespace().take(QUERY_WORDS_MAX).collect();
    let query: String = words.join(" ").chars().take(QUERY_CHARS_MAX).collect();
    (!query.is_empty()).then_some(query)
}

/// The output of one call; `None` stands for a search that failed.
///
/// Results are trimmed to `bytes_max`: snippets first, then the last results. The one-line
/// notices are never cut.
pub fn render(results: Option<&[SearchResult]>, bytes_max: usize) -> Text {
    let sources = match results {
        None => return FAILED.into(),
        Some([]) => return NOTHING_FOUND.into(),
        Some(sources) => sources,
    };
    let longest = sources.iter().map(|source| source.snippet.len()).max();
    let shorter = |&bytes: &usize| Some(bytes * 3 / 4).filter(|&bytes| bytes >= SNIPPET_BYTES_MIN);
    let all = std::iter::successors(longest, shorter).map(|bytes| list(sources, bytes));
    let fewer = (1..=sources.len())
        .rev()
        .map(|count| list(&sources[..count], SNIPPET_BYTES_MIN));
    let fitting = all.chain(fewer).find(|text| text.len() <= bytes_max);
    fitting.unwrap_or_else(|| NO_ROOM.into())
}

fn list(sources: &[SearchResult], snippet_bytes_max: usize) -> Text {
    let entry = |SearchResult {
                     url,
                     title,
                     snippet,
                 }: &SearchResult| {
        let snippet = &snippet[..snippet.floor_char_boundary(snippet_bytes_max)];
        format!("Title: {title}\nURL: {url}\n{snippet}")
    };
    Text::encode(&sources.iter().map(entry).collect::<Vec<_>>().join("\n\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_never_collides_with_a_clients() {
        let named = |name: &str| Tool {
            name: name.into(),
            ..tool(&[])
        };
        assert_eq!(tool(&[named("other")]).name.decode(), "web_search");
        let taken = [named("Web_Search"), named("web_search_2")];
        assert_eq!(tool(&taken).name.decode(), "web_search_3");
    }

    #[test]
    fn a_query_is_one_bounded_line() {
        let read = |arguments: &str| query(&arguments.into());
        assert_eq!(read(r#"{"query":" a\n b ","n":1}"#).unwrap(), "a b");
        let of = |text: String| read(&format!(r#"{{"query":"{text}"}}"#)).unwrap();
        assert_eq!(of("a ".repeat(99)).split(' ').count(), QUERY_WORDS_MAX);
        assert_eq!(of("é".repeat(999)).chars().count(), QUERY_CHARS_MAX);
        for useless in ["", "{}", r#"{"query":" "}"#, r#"{"query":1}"#] {
            assert_eq!(read(useless), None, "{useless}");
        }
    }

    #[test]
    fn results_shrink_to_fit_and_keep_their_urls_whole() {
        let source = |n| SearchResult {
            url: format!("https://example.com/{n}"),
            title: "A \"title\"".into(),
            snippet: "é".repeat(300),
        };
        let sources: Vec<_> = (0..3).map(source).collect();
        let mut shown_before = 0;
        for bytes_max in (NO_ROOM.len()..2200).step_by(7) {
            let text = render(Some(&sources), bytes_max);
            assert!(text.len() <= bytes_max);
            let text = text.decode();
            let shown = sources
                .iter()
                .filter(|source| text.contains(&source.url))
                .count();
            assert!(shown >= shown_before && shown == text.matches("URL:").count());
            shown_before = shown;
        }
        let whole = render(Some(&sources), 2200);
        assert_eq!(whole.decode().matches(&sources[0].snippet).count(), 3);
        assert_eq!(render(Some(&[]), 0).decode(), NOTHING_FOUND);
        assert_eq!(render(None, 0).decode(), FAILED);
    }
}
