//! Assembles tool calls from fragments, however an engine numbers and repeats them.

use twox_hash::XxHash3_64;

use super::validate::is_json_object;
use crate::canonical::ToolCall;
use crate::json::{Escaped, Text};

const CALLS_MAX: usize = 256;
/// The names and arguments of one turn.
const CALL_BYTES_MAX: usize = 8 << 20;
const ID_CHARACTERS: usize = 24;

/// Each field is the inside of a JSON string, and empty if absent.
#[derive(Clone, Copy)]
pub struct Fragment<'a> {
    pub index: Option<i64>,
    pub id: &'a [u8],
    pub name: &'a [u8],
    pub arguments: &'a [u8],
}

/// One turn's calls, in order of first sight.
#[derive(Clone, Default)]
pub struct Calls {
    drafts: Vec<Draft>,
    bytes: usize,
}

#[derive(Clone, Default)]
struct Draft {
    index: Option<i64>,
    /// A hash of the upstream's id, which serves only to tell calls apart.
    id: Option<u64>,
    name: Vec<u8>,
    arguments: Vec<u8>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.drafts.is_empty()
    }

    /// `None` if the turn has outgrown its bounds.
    pub fn push(&mut self, fragment: Fragment<'_>) -> Option<()> {
        let id = (!fragment.id.is_empty()).then(|| XxHash3_64::oneshot(fragment.id));
        if id.is_none() && fragment.name.is_empty() && fragment.arguments.is_empty() {
            return Some(());
        }
        let at = self.owner(&fragment, id).unwrap_or_else(|| {
            self.drafts.push(Draft {
                index: fragment.index,
                ..Draft::default()
            });
            self.drafts.len() - 1
        });
        let draft = &mut self.drafts[at];
        self.bytes -= draft.len();
        draft.id = draft.id.or(id);
        draft.extend(&fragment);
        self.bytes += draft.len();
        (self.drafts.len() <= CALLS_MAX && self.bytes <= CALL_BYTES_MAX).then_some(())
    }

    /// The last call of a turn that was `cut` keeps its arguments as far as they got.
    pub fn finish(self, cut: bool, ids: &mut fastrand::Rng) -> Vec<ToolCall> {
        let text = |escaped: Vec<u8>| Text::from_parsed(escaped.into());
        let mut drafts = self.drafts;
        drafts.retain(|draft| draft.len() > 0 && !(cut && draft.name.is_empty()));
        let whole = drafts.len().saturating_sub(usize::from(cut));
        let calls = drafts.into_iter().enumerate().map(|(position, draft)| {
            let id: String = (0..ID_CHARACTERS).map(|_| ids.alphanumeric()).collect();
            let arguments = match text(draft.arguments) {
                Some(it) if position < whole && matches!(it.decode().trim(), "" | "null") => {
                    "{}".into()
                }
                arguments => arguments.unwrap_or_default(),
            };
            ToolCall {
                id: Text::encode(&format!("call_{id}")),
                name: text(draft.name).unwrap_or_default(),
                arguments,
            }
        });
        calls.collect()
    }

    /// The call that a fragment belongs to; `None` if it opens a new one.
    fn owner(&self, fragment: &Fragment<'_>, id: Option<u64>) -> Option<usize> {
        let in_place = |draft: &Draft| fragment.index.is_none() || draft.index == fragment.index;
        let same_id = |draft: &Draft| id.is_some() && draft.id == id;
        let drafts = || self.drafts.iter();
        let at = drafts()
            .rposition(|draft| in_place(draft) && same_id(draft))
            .or_else(|| drafts().rposition(in_place));
        if fragment.name.is_empty() {
            return at.or_else(|| drafts().rposition(same_id));
        }
        at.filter(|&at| !self.drafts[at].is_followed_by(fragment, id))
    }
}

impl Draft {
    /// Whether a fragment that has a name is the next call rather than more of this one.
    fn is_followed_by(&self, fragment: &Fragment<'_>, id: Option<u64>) -> bool {
        if self.name.is_empty() {
            return false;
        }
        match (self.id, id) {
            (Some(own), Some(other)) if own != other => true,
            (Some(_), Some(_)) if self.name == fragment.name && self.is_restated_by(fragment) => {
                false
            }
            _ => {
                let restarts = self.name != fragment.name || fragment.arguments.starts_with(b"{");
                restarts && self.has_whole_arguments()
            }
        }
    }

    fn extend(&mut self, fragment: &Fragment<'_>) {
        if fragment.name.starts_with(&self.name) {
            self.name.clear();
        }
        if self.name.is_empty() || self.arguments.is_empty() {
            self.name.extend_from_slice(fragment.name);
        }
        if self.is_restated_by(fragment) {
            self.arguments.clear();
        }
        self.arguments.extend_from_slice(fragment.arguments);
    }

    /// Some servers send `{}` ahead of the real arguments, or all of them again at the end.
    fn is_restated_by(&self, fragment: &Fragment<'_>) -> bool {
        (self.arguments == b"{}" && fragment.arguments.starts_with(b"{"))
            || (self.arguments == fragment.arguments && self.has_whole_arguments())
    }

    fn has_whole_arguments(&self) -> bool {
        self.arguments.trim_ascii_end().ends_with(b"}")
            && is_json_object(&Escaped::trusted(&self.arguments).decode())
    }

    fn len(&self) -> usize {
        self.name.len() + self.arguments.len()
    }
}
