//! Responses, each with the headers that keep a page's key safe.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use serde::Serialize;
use serde_json::json;

use crate::api;
use crate::canonical::Error;
use crate::shard::PageBody;

pub type ConsoleResponse = Response<PageBody>;

pub const JSON: &str = "application/json";

/// Only our own files load, and no script can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub fn whole(media_type: &'static str, body: Vec<u8>) -> ConsoleResponse {
    new(media_type, PageBody::Whole(body))
}

pub fn json(value: &impl Serialize) -> ConsoleResponse {
    whole(
        JSON,
        serde_json::to_vec(value).expect("records have only string keys"),
    )
}

pub fn list(rows: &[impl Serialize]) -> ConsoleResponse {
    #[derive(Serialize)]
    struct List<'a, Row> {
        data: &'a [Row],
    }
    json(&List { data: rows })
}

pub fn page(rows: &[impl Serialize], next: Option<impl ToString>) -> ConsoleResponse {
    json(&json!({"data": rows, "next": next.map(|cursor| cursor.to_string())}))
}

/// `name` is that of the file, without its extension.
pub fn csv(name: &str, body: PageBody) -> ConsoleResponse {
    let mut response = new("text/csv; charset=utf-8", body);
    if let Ok(attachment) = format!("attachment; filename=\"{name}.csv\"").try_into() {
        response
            .headers_mut()
            .insert(header::CONTENT_DISPOSITION, attachment);
    }
    response
}

pub fn redirect(location: &'static str) -> ConsoleResponse {
    let mut response = whole("text/plain", Vec::new());
    *response.status_mut() = StatusCode::FOUND;
    response
        .headers_mut()
        .insert(header::LOCATION, HeaderValue::from_static(location));
    response
}

pub fn error(error: &Error) -> ConsoleResponse {
    let mut response = whole(JSON, api::error_body(error, None));
    *response.status_mut() = api::status(error.code);
    if let Some(seconds) = error.retry_after_secs() {
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, seconds.into());
    }
    response
}

fn new(media_type: &'static str, body: PageBody) -> ConsoleResponse {
    let mut response = Response::new(body);
    for (name, value) in [
        (header::CONTENT_TYPE, media_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    // The pages take today's date from here, since a browser's clock may be wrong.
    let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now());
    if let Some(date) = date.ok().and_then(|date| date.try_into().ok()) {
        response.headers_mut().insert(header::DATE, date);
    }
    response
}
