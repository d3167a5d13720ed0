//! The table of APIs. The path table and its 404 text follow from it.

use http::HeaderMap;

use super::encoder::{Decoded, RetrievalParts};
use super::refusal::DecodeError;
use super::retrieval::{embeddings, rerank};
use super::{chat, error, messages, responses};
use crate::canonical::{Error, ModelKind, RequestId, Usage};
use crate::json::{Object, Text};

/// Each variant is the position of its row in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    Chat,
    Responses,
    Messages,
    MessagesCount,
    Embeddings,
    Rerank,
    RerankV2,
}

pub(super) struct ApiRow {
    pub api: Api,
    /// What metrics and records call it.
    name: &'static str,
    /// Where its requests are posted, in lowercase.
    pub path: &'static str,
    pub service: Service,
    clients: &'static ClientFamily,
}

pub(super) type Decoder<T> = fn(Object) -> Result<T, DecodeError>;

/// What an API does, with the decoder of its requests.
#[derive(Clone, Copy)]
pub(super) enum Service {
    Generates(Decoder<Decoded>),
    /// It answers with the size of the prompt, and is not charged for.
    Counts(Decoder<Decoded>),
    Retrieves(Decoder<RetrievalParts>),
}

/// What the clients of one vendor's APIs send and expect, whatever the path.
struct ClientFamily {
    error_body: fn(RequestId, &Error, Option<&Usage>) -> Vec<u8>,
    /// Where they look for the request's id, if not in `x-request-id`.
    id_header: Option<&'static str>,
    /// The headers that together name a conversation.
    conversation_headers: &'static [&'static str],
}

const OPENAI: ClientFamily = ClientFamily {
    error_body: |_, error, usage| error::error_body(error, usage),
    id_header: None,
    conversation_headers: &[],
};

const ANTHROPIC: ClientFamily = ClientFamily {
    error_body: messages::error_body,
    id_header: Some("request-id"),
    conversation_headers: &["x-claude-code-session-id", "x-claude-code-agent-id"],
};

pub(super) static APIS: &[ApiRow] = &[
    ApiRow {
        api: Api::Chat,
        name: "chat",
        path: "/v1/chat/completions",
        service: Service::Generates(chat::decode),
        clients: &OPENAI,
    },
    ApiRow {
        api: Api::Responses,
        name: "responses",
        path: "/v1/responses",
        service: Service::Generates(responses::decode),
        clients: &OPENAI,
    },
    ApiRow {
        api: Api::Messages,
        name: "messages",
        path: "/v1/messages",
        service: Service::Generates(messages::decode),
        clients: &ANTHROPIC,
    },
    ApiRow {
        api: Api::MessagesCount,
        name: "count_tokens",
        path: "/v1/messages/count_tokens",
        service: Service::Counts(messages::decode_for_count),
        clients: &ANTHROPIC,
    },
    ApiRow {
        api: Api::Embeddings,
        name: "embeddings",
        path: "/v1/embeddings",
        service: Service::Retrieves(embeddings::decode),
        clients: &OPENAI,
    },
    ApiRow {
        api: Api::Rerank,
        name: "rerank",
        path: "/v1/rerank",
        service: Service::Retrieves(rerank::decode),
        clients: &OPENAI,
    },
    ApiRow {
        api: Api::RerankV2,
        name: "rerank",
        path: "/v2/rerank",
        service: Service::Retrieves(rerank::decode),
        clients: &OPENAI,
    },
];

impl Api {
    /// The API whose errors a client expects, on a path that belongs to none.
    pub fn of_client(headers: &HeaderMap) -> Self {
        match headers.contains_key("anthropic-version") {
            true => Self::Messages,
            false => Self::Chat,
        }
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// Whether its requests have a model write text.
    pub fn generates(self) -> bool {
        matches!(self.row().service, Service::Generates(_))
    }

    /// The body of a reply with an error status. `usage` is given for a failure that was charged.
    pub fn error_body(self, id: RequestId, error: &Error, usage: Option<&Usage>) -> Vec<u8> {
        (self.row().clients.error_body)(id, error, usage)
    }

    /// A header that repeats `x-request-id` for this API's clients.
    pub fn id_header(self) -> Option<&'static str> {
        self.row().clients.id_header
    }

    /// What the headers call the conversation that a request belongs to.
    pub fn conversation(self, headers: &HeaderMap) -> Option<Text> {
        let names = self.row().clients.conversation_headers.iter();
        let ids: String = names
            .filter_map(|&name| headers.get(name)?.to_str().ok())
            .collect();
        (!ids.is_empty()).then(|| Text::encode(&ids))
    }

    pub(super) fn row(self) -> &'static ApiRow {
        &APIS[self as usize]
    }
}

/// The answer to a request for a model that another path serves.
pub fn wrong_endpoint(model: &str, kind: ModelKind) -> Error {
    let (what, api) = match kind {
        ModelKind::Chat => ("a chat model", Api::Chat),
        ModelKind::Embedding => ("an embedding model", Api::Embeddings),
        ModelKind::Rerank => ("a reranker", Api::Rerank),
    };
    let path = api.row().path;
    Error::invalid("model", format!("{model} is {what}. Use POST {path}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subagent_is_a_conversation_of_its_own() {
        let mut headers = HeaderMap::new();
        let names = ANTHROPIC.conversation_headers.iter().map(|&name| {
            headers.insert(name, "id".parse().unwrap());
            Api::Messages.conversation(&headers).unwrap()
        });
        assert_eq!(names.collect::<Vec<_>>(), ["id", "idid"].map(Text::from));
        assert_eq!(Api::Messages.conversation(&HeaderMap::new()), None);
    }

    #[test]
    fn each_api_finds_its_own_row() {
        for row in APIS {
            assert_eq!(row.api.row().path, row.path);
        }
    }
}
