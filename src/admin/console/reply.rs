//! Replies, each with the headers that keep a page's key safe.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use serde::Serialize;
use serde_json::json;

use crate::api;
use crate::canonical::Error;
use crate::shard::PageBody;

pub type Reply = Response<PageBody>;

pub const JSON: &str = "application/json";

/// Only our own files load, and no script can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub fn whole(media_type: &'static str, body: Vec<u8>) -> Reply {
    new(media_type, PageBody::Whole(body))
}

pub fn json(value: &impl Serialize) -> Reply {
    whole(
        JSON,
        serde_json::to_vec(value).expect("records have only string keys"),
    )
}

pub fn list(rows: &[impl Serialize]) -> Reply {
    #[derive(Serialize)]
    struct List<'a, Row> {
        data: &'a [Row],
    }
    json(&List { data: rows })
}

pub fn page(rows: &[impl Serialize], next: Option<impl ToString>) -> Reply {
    json(&json!({"data": rows, "next": next.map(|cursor| cursor.to_string())}))
}

pub fn csv(body: PageBody) -> Reply {
    let mut reply = new("text/csv; charset=utf-8", body);
    let attachment = HeaderValue::from_static("attachment; filename=\"charges.csv\"");
    reply
        .headers_mut()
        .insert(header::CONTENT_DISPOSITION, attachment);
    reply
}

pub fn redirect(location: &'static str) -> Reply {
    let mut reply = whole("text/plain", Vec::new());
    *reply.status_mut() = StatusCode::FOUND;
    reply
        .headers_mut()
        .insert(header::LOCATION, HeaderValue::from_static(location));
    reply
}

pub fn error(error: &Error) -> Reply {
    let mut reply = whole(JSON, api::error_body(error, None));
    *reply.status_mut() = api::status(error.code);
    if let Some(seconds) = error.retry_after_secs() {
        reply
            .headers_mut()
            .insert(header::RETRY_AFTER, seconds.into());
    }
    reply
}

fn new(media_type: &'static str, body: PageBody) -> Reply {
    let mut reply = Response::new(body);
    for (name, value) in [
        (header::CONTENT_TYPE, media_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        reply
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    reply
}
