//! Exporting old charges, and folding those that the caller has saved.

use http::header::ETAG;
use serde::{Deserialize, Serialize};

use super::input::{Input, mistake, parsed, required};
use super::queries::A_DATE;
use super::request::ConsoleRequest;
use super::response::{self, ConsoleResponse};
use super::writes::Writes;
use crate::canonical::Error;
use crate::shard::PageBody;
use crate::store::{Archive, Day, Fold};

const A_DIGEST: &str = "the SHA-256 of the saved export, in hexadecimal";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FoldableQuery {
    #[serde(deserialize_with = "parsed")]
    before: Option<Day>,
}

impl Input for FoldableQuery {
    const EXPECTED: &[(&str, &str)] = &[("before", A_DATE)];
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FoldBody {
    #[serde(deserialize_with = "parsed")]
    before: Option<Day>,
    sha256: String,
}

impl Input for FoldBody {
    const EXPECTED: &[(&str, &str)] = &[("before", A_DATE), ("sha256", A_DIGEST)];
}

#[derive(Serialize)]
struct PostedFold {
    #[serde(flatten)]
    fold: Fold,
    repeated: bool,
    /// How many charges are left for further folds.
    remaining: u64,
}

pub fn count(request: &ConsoleRequest) -> Result<ConsoleResponse, Error> {
    let before = before(request)?;
    request.one(|store| store.foldable(before))
}

pub fn export(request: &ConsoleRequest) -> Result<ConsoleResponse, Error> {
    let before = before(request)?;
    let csv = request.stores.with(|it| it.archive(before))?.into_csv();
    let sha256 = Archive::sha256_of(&csv);
    let mut response = response::csv(&format!("charges-{sha256}"), PageBody::Whole(csv));
    if let Ok(tag) = format!("\"{sha256}\"").try_into() {
        response.headers_mut().insert(ETAG, tag);
    }
    Ok(response)
}

/// A file is folded once, so this needs no `Idempotency-Key`.
pub fn create(request: &ConsoleRequest, writes: &Writes) -> Result<ConsoleResponse, Error> {
    let body = FoldBody::from_body(request.body)?;
    let before = required("before", body.before)?;
    let sha256 = body.sha256.trim().trim_matches('"').to_ascii_lowercase();
    hex::decode_to_slice(&sha256, &mut [0; 32]).map_err(|_| mistake("sha256", A_DIGEST))?;
    request.one(|store| {
        let (fold, repeated) = match store.fold_of(&sha256)? {
            Some(earlier) => (earlier, true),
            None => {
                let archive = store.archive(before)?;
                (store.fold(&writes.author(), &archive, &sha256)?, false)
            }
        };
        Ok(PostedFold {
            fold,
            repeated,
            remaining: store.foldable(before)?.charges,
        })
    })
}

fn before(request: &ConsoleRequest) -> Result<Day, Error> {
    required("before", FoldableQuery::from_query(request.query)?.before)
}
