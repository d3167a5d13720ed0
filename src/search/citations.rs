//! Finds where an answer links to what a search returned.

use std::collections::HashMap;

use crate::canonical::{Citation, SearchResult};

/// How far back the `[` of a Markdown link is looked for.
const LABEL_BYTES_MAX: usize = 512;
/// Each citation copies a title, so an answer made of links would take many times its size.
const CITATIONS_MAX: usize = 1_000;

/// A citation spans a whole Markdown link, or a bare URL. A URL that no search returned gets none.
pub fn citations(answer: &str, sources: &[SearchResult]) -> Vec<Citation> {
    // Of two results with one URL, the first is cited.
    let sources = sources
        .iter()
        .rev()
        .map(|it| (it.url.trim_end_matches('/'), it));
    let sources = HashMap::from_iter(sources);
    let mut citations = Vec::new();
    let (mut cited_bytes, mut cited_chars) = (0, 0);
    let mut unread = 0;
    for (at, _) in answer.match_indices("http") {
        let rest = &answer[at..];
        if at < unread || !(rest.starts_with("http://") || rest.starts_with("https://")) {
            continue;
        }
        let url = leading_url(rest);
        unread = at + url.len();
        let Some((source, url)) = find(&sources, url) else {
            continue;
        };
        let (mut start, mut end) = (at, at + url.len());
        if answer[end..].starts_with("](") {
            // This URL is the label of a link, and only the link's target is cited.
            continue;
        }
        if answer[end..].starts_with(')')
            && let Some(opening) = label_start(&answer[cited_bytes..at])
        {
            (start, end) = (cited_bytes + opening, end + 1);
        }
        let start_chars = cited_chars + answer[cited_bytes..start].chars().count();
        (cited_bytes, cited_chars) = (end, start_chars + answer[start..end].chars().count());
        citations.push(Citation {
            start: start_chars,
            end: cited_chars,
            url: source.url.clone(),
            title: source.title.clone(),
        });
        if citations.len() == CITATIONS_MAX {
            break;
        }
    }
    citations
}

/// The URL runs to a space, a quote, or a bracket that the URL did not open.
fn leading_url(text: &str) -> &str {
    let mut open = 0u32;
    let end = text.find(|c: char| match c {
        '(' | '[' => {
            open += 1;
            false
        }
        ')' | ']' if open > 0 => {
            open -= 1;
            false
        }
        ')' | ']' | '<' | '>' | '"' | '`' => true,
        _ => c.is_whitespace() || !(c.is_ascii() || c.is_alphanumeric()),
    });
    &text[..end.unwrap_or(text.len())]
}

/// The source, and the URL without the punctuation of the sentence around it.
fn find<'s, 'u>(
    sources: &HashMap<&str, &'s SearchResult>,
    written: &'u str,
) -> Option<(&'s SearchResult, &'u str)> {
    let bare = written.trim_end_matches(['.', ',', ';', ':', '!', '?', '*', '_', '\'']);
    [written, bare]
        .into_iter()
        .find_map(|url| Some((*sources.get(url.trim_end_matches('/'))?, url)))
}

/// Where the link starts, if the text ends with `[label](`.
fn label_start(before: &str) -> Option<usize> {
    let label = before.strip_suffix("](")?.bytes().enumerate().rev();
    let mut closed = 0u32;
    for (at, byte) in label.take(LABEL_BYTES_MAX) {
        match byte {
            b'[' if closed == 0 => return Some(at),
            b'[' => closed -= 1,
            b']' => closed += 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cited(answer: &str) -> Vec<String> {
        let urls = ["https://a.example/", "https://b.example/Rust_(language)"];
        let sources = urls.map(|url| SearchResult {
            url: url.into(),
            title: "T".into(),
            snippet: String::new(),
        });
        let span = |c: Citation| answer.chars().take(c.end).skip(c.start).collect();
        citations(answer, &sources).into_iter().map(span).collect()
    }

    #[test]
    fn offsets_count_characters_and_span_the_link() {
        assert_eq!(
            cited("🦀 é [see [1]](https://b.example/Rust_(language)), 或 https://a.example。"),
            [
                "[see [1]](https://b.example/Rust_(language))",
                "https://a.example"
            ]
        );
        assert_eq!(
            cited("(https://a.example/) **https://a.example**. <https://a.example>"),
            [
                "https://a.example/",
                "https://a.example",
                "https://a.example"
            ]
        );
        let twice = "[https://a.example](https://a.example)";
        assert_eq!(cited(twice), [twice]);
    }

    #[test]
    fn only_the_first_thousand_links_are_cited() {
        assert_eq!(cited(&"https://a.example ".repeat(1_500)).len(), 1_000);
    }

    #[test]
    fn a_url_that_no_search_returned_is_never_cited() {
        for answer in [
            "https://c.example",
            "https://a.example/invented",
            "https://a.example.org",
            "https://c.example/?to=https://a.example",
            "[https://a.example](https://c.example)",
            "http",
        ] {
            assert_eq!(cited(answer), [""; 0], "{answer}");
        }
    }
}
