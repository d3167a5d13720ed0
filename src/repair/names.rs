//! Finds the declared tool that a model meant.

use std::sync::Arc;

use crate::canonical::Tool;
use crate::json::Text;

/// A longer name must be exact.
const MENDED_BYTES_MAX: usize = 256;

#[derive(Clone)]
pub struct ToolNames(Arc<[Text]>);

impl ToolNames {
    pub fn new(tools: &[Tool]) -> Self {
        Self(tools.iter().map(|tool| tool.name.clone()).collect())
    }

    /// The tool of this name, or else the only one that differs from it in letter case, in `_` and `-`,
    /// or by a namespace or markup around it.
    pub fn find(&self, written: &str) -> Option<&Text> {
        let exact = |name: &str| self.0.iter().find(|tool| tool.decode() == name);
        if written.len() > MENDED_BYTES_MAX {
            return exact(written);
        }
        let name = written.split('<').next().unwrap_or_default().trim();
        // Kimi numbers its calls, as in `functions.read_file:0`.
        let name = match name.rsplit_once(':') {
            Some((name, number)) if number.parse::<u32>().is_ok() => name,
            _ => name,
        };
        let unqualified = name.rsplit(['.', ':', '/']).next().unwrap_or_default();
        let in_namespace = name.split_once('.').map_or(name, |(_, rest)| rest);
        for name in [written, name, in_namespace, unqualified] {
            if let Some(tool) = exact(name) {
                return Some(tool);
            }
            let is_alike = |tool: &&Text| letters(tool.as_bytes()).eq(letters(name.as_bytes()));
            let mut alike = self.0.iter().filter(is_alike);
            if let Some(tool) = alike.next() {
                return alike.next().is_none().then_some(tool);
            }
        }
        None
    }
}

fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
    let letters = name.iter().filter(|byte| !b"_- ".contains(byte));
    letters.map(u8::to_ascii_lowercase)
}
