//! Where a route is: at one URL, or at each of the members that some source lists.

use std::fmt;
use std::path::{Path, PathBuf};

use super::read_text;
use super::values::{BaseUrl, FilePath};

const FILE_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MemberSource {
    File(PathBuf),
}

impl fmt::Display for MemberSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
        }
    }
}

#[derive(Clone)]
pub(super) enum RoutePlace {
    Url(BaseUrl),
    Members(MemberSource),
}

impl RoutePlace {
    pub fn new(
        url: Option<BaseUrl>,
        urls_file: Option<FilePath>,
        folder: &Path,
    ) -> Result<Self, &'static str> {
        match (url, urls_file) {
            (Some(url), None) => Ok(Self::Url(url)),
            (None, Some(file)) => Ok(Self::Members(MemberSource::File(file.within(folder)))),
            (None, None) => Err("this route needs a `url`, or else a `urls_file`"),
            (Some(_), Some(_)) => Err("this route has both `url` and `urls_file`; remove one"),
        }
    }
}

/// Reads a `urls_file`. An error does not quote its line, since a URL may hold a key.
pub fn read_urls(path: &Path) -> Result<Vec<BaseUrl>, String> {
    parse_urls(&read_text(path, FILE_BYTES_MAX).map_err(|error| error.to_string())?)
}

fn parse_urls(text: &str) -> Result<Vec<BaseUrl>, String> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    let urls = lines.filter_map(|(number, line)| {
        let typed = line.split('#').next().unwrap_or_default().trim();
        // The URL parser would take a second column for a part of the path.
        let url = match typed.contains(|it: char| it.is_whitespace() || ",;\"".contains(it)) {
            true => Err("write one URL on each line, with no quotes".into()),
            false => typed.parse(),
        };
        (!typed.is_empty()).then(|| url.map_err(|error| format!("line {number}: {error}")))
    });
    urls.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_urls_is_read_as_people_write_it() {
        for text in [
            "http://a:1/v1\nhttp://b:2/v1\n",
            "# nodes\r\n\r\n  a:1  # job 7\r\nHTTP://B:2/V1/",
            "a:1\t\rb:2\r",
        ] {
            let urls = parse_urls(text).unwrap();
            let urls = Vec::from_iter(urls.iter().map(BaseUrl::as_str));
            assert_eq!(urls, ["http://a:1/v1", "http://b:2/v1"], "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        for line in [
            "secret",
            "http://b:2/secret c:3",
            "http://b:2/secret,",
            "ftp://secret",
        ] {
            let error = parse_urls(&format!("a:1\r\n{line}\r\n")).unwrap_err();
            assert!(
                error.starts_with("line 2: ") && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
