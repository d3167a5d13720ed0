//! The path table: what is served where on the public listener.

use super::table::{APIS, Api, ApiRow, Service};
use crate::canonical::{Error, ErrorCode};

const MODELS_PATH: &str = "/v1/models";

#[derive(Debug, PartialEq, Eq)]
pub enum Resource {
    Completions(Api),
    TokenCount(Api),
    Retrieval(Api),
    Models,
    Model(String),
    /// The dashboard, or the health check.
    Page,
    Unknown,
}

impl Resource {
    /// The answer to a path that is not in the table.
    pub fn not_found() -> Error {
        let posts: Vec<_> = APIS
            .iter()
            .map(|row| format!("POST {}", row.path))
            .collect();
        let posts = posts.join(", ");
        let message =
            format!("There is nothing at this path. The API is {posts} and GET {MODELS_PATH}.");
        Error::new(ErrorCode::NotFound, message)
    }

    /// Letter case and doubled or trailing slashes make no difference.
    pub fn at(path: &str) -> Self {
        if let Some(row) = APIS.iter().find(|row| row.path == path) {
            return Self::of(row);
        }
        let path = percent_encoding::percent_decode_str(path)
            .decode_utf8_lossy()
            .to_lowercase();
        let is_at = |known| segments(&path).eq(segments(known));
        let is_under = |known| {
            segments(&path)
                .take(segments(known).count())
                .eq(segments(known))
        };
        if let Some(row) = APIS.iter().find(|row| is_at(row.path)) {
            Self::of(row)
        } else if is_at(MODELS_PATH) {
            Self::Models
        } else if is_under(MODELS_PATH) {
            let name = path.split_once("models/").map_or("", |(_, name)| name);
            Self::Model(name.trim_end_matches('/').into())
        } else if is_under("/dashboard") || is_at("/health") {
            Self::Page
        } else {
            Self::Unknown
        }
    }

    fn of(row: &ApiRow) -> Self {
        match row.service {
            Service::Generates(_) => Self::Completions(row.api),
            Service::Counts(_) => Self::TokenCount(row.api),
            Service::Retrieves(_) => Self::Retrieval(row.api),
        }
    }
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_path_is_told_the_known_ones() {
        let known = "POST /v1/chat/completions, POST /v1/responses, POST /v1/messages, \
                     POST /v1/messages/count_tokens, POST /v1/embeddings, POST /v1/rerank, \
                     POST /v2/rerank and GET /v1/models.";
        assert!(Resource::not_found().message.ends_with(known));
    }

    #[test]
    fn paths_are_read_as_people_type_them() {
        for (path, resource) in [
            ("/v1//Chat/completions/", Resource::Completions(Api::Chat)),
            ("/v1/responses/", Resource::Completions(Api::Responses)),
            ("/v1/models/", Resource::Models),
            (
                "/v1/models/Qwen/Qwen3%3A8b/",
                Resource::Model("qwen/qwen3:8b".into()),
            ),
            (
                "/v1/models/a%2Fmodels%2Fb",
                Resource::Model("a/models/b".into()),
            ),
            ("/v1/completions", Resource::Unknown),
        ] {
            assert_eq!(Resource::at(path), resource);
        }
    }
}
