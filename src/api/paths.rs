//! The path table: what is served where on the public listener.

use super::Api;
use crate::canonical::{Error, ErrorCode};

#[derive(Debug, PartialEq, Eq)]
pub enum Resource {
    Completions(Api),
    Models,
    Model(String),
    Dashboard,
    Unknown,
}

impl Resource {
    /// The answer to a path that is not in the table.
    pub fn not_found() -> Error {
        Error::new(
            ErrorCode::NotFound,
            "There is nothing at this path. The API is POST /v1/chat/completions, \
             POST /v1/responses and GET /v1/models.",
        )
    }

    /// Letter case and doubled or trailing slashes make no difference.
    pub fn at(path: &str) -> Self {
        if path == "/v1/chat/completions" {
            return Self::Completions(Api::Chat);
        }
        let path = percent_encoding::percent_decode_str(path)
            .decode_utf8_lossy()
            .to_lowercase();
        let segments: Vec<_> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        match segments[..] {
            ["v1", "chat", "completions"] => Self::Completions(Api::Chat),
            ["v1", "responses"] => Self::Completions(Api::Responses),
            ["v1", "models"] => Self::Models,
            ["v1", "models", ..] => {
                let name = path.split_once("models/").map_or("", |(_, name)| name);
                Self::Model(name.trim_end_matches('/').into())
            }
            ["dashboard", ..] => Self::Dashboard,
            _ => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
