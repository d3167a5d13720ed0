//! The name of a journal says whose it is.

use std::path::{Path, PathBuf};

use ring::hmac;

use crate::store::{NodeId, Result, Store};

const EXTENSION: &str = "journal";

/// Tells ledgers apart without giving away their secrets. A copy of a ledger has the same one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LedgerId(u64);

pub struct JournalName {
    pub ledger: LedgerId,
    pub node: NodeId,
}

impl LedgerId {
    pub fn of(store: &mut Store) -> Result<Self> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &store.secret()?);
        let tag = hmac::sign(&key, EXTENSION.as_bytes());
        let start = tag.as_ref().first_chunk().expect("a tag has 32 bytes");
        Ok(Self(u64::from_be_bytes(*start)))
    }
}

impl JournalName {
    pub fn parse(path: &Path) -> Option<Self> {
        path.extension().filter(|&it| it == EXTENSION)?;
        let ids = path.file_stem()?.to_str()?.strip_prefix("keln-")?;
        let (ledger, node) = ids.split_once('-')?;
        Some(Self {
            ledger: LedgerId(u64::from_str_radix(ledger, 16).ok()?),
            node: NodeId(u64::from_str_radix(node, 16).ok()?),
        })
    }

    pub fn within(&self, folder: &Path) -> PathBuf {
        let (LedgerId(ledger), NodeId(node)) = (self.ledger, self.node);
        folder.join(format!("keln-{ledger:016x}-{node:016x}.{EXTENSION}"))
    }
}
