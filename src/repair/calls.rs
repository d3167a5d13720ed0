//! Assembles tool calls from fragments, however an engine numbers and repeats them.

use std::fmt;

use twox_hash::XxHash3_64;

use super::markup::TextCall;
use super::names::ToolNames;
use crate::canonical::ToolCall;
use crate::json::{Escaped, Text, is_object};

const CALLS_MAX: usize = 256;
/// Each check for whole arguments reads all of them, so a call is given only this many.
const CHECKS_MAX: u8 = 64;
const ID_CHARACTERS: usize = 24;

/// Each field is the inside of a JSON string, and empty if absent.
#[derive(Clone, Copy)]
pub struct CallFragment<'a> {
    pub index: Option<i64>,
    pub id: &'a [u8],
    pub name: &'a [u8],
    pub arguments: &'a [u8],
}

/// One turn's calls, in order of first sight.
#[derive(Clone, Default, PartialEq)]
pub struct CallAssembler {
    partials: Vec<PartialCall>,
    bytes: usize,
}

#[derive(Clone, Default, PartialEq)]
struct PartialCall {
    index: Option<i64>,
    /// A hash of the upstream's id, which serves only to tell calls apart.
    id: Option<u64>,
    name: Vec<u8>,
    arguments: Vec<u8>,
    failed_checks: u8,
}

impl fmt::Debug for CallAssembler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes of calls>", self.bytes)
    }
}

impl CallAssembler {
    pub fn new_id(random: &mut fastrand::Rng) -> Text {
        let id: String = (0..ID_CHARACTERS).map(|_| random.alphanumeric()).collect();
        Text::encode(&format!("call_{id}"))
    }

    /// The name and the arguments of each call, as far as they have come. Their escapes are unchecked.
    pub fn so_far(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (self.partials.iter()).map(|it| (&it.name[..], &it.arguments[..]))
    }

    pub fn is_empty(&self) -> bool {
        self.partials.is_empty()
    }

    /// The size of the names and arguments, which the caller must bound.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `None` if the turn has too many calls.
    pub fn push(&mut self, fragment: CallFragment<'_>) -> Option<()> {
        let id = (!fragment.id.is_empty()).then(|| XxHash3_64::oneshot(fragment.id));
        if id.is_none() && fragment.name.is_empty() && fragment.arguments.is_empty() {
            return Some(());
        }
        let at = self.owner(&fragment, id).unwrap_or_else(|| {
            self.partials.push(PartialCall {
                index: fragment.index,
                ..PartialCall::default()
            });
            self.partials.len() - 1
        });
        let partial = &mut self.partials[at];
        self.bytes -= partial.len();
        partial.id = partial.id.or(id);
        partial.extend(&fragment);
        self.bytes += partial.len();
        (self.partials.len() <= CALLS_MAX).then_some(())
    }

    /// Adds calls that were written as text. An engine may parse a call and still leave its text, so a
    /// tool that it has already called is skipped. `None` if the turn has too many calls.
    pub fn add_written(&mut self, calls: Vec<TextCall>, tools: &ToolNames) -> Option<()> {
        let parsed = self.partials.len();
        for call in calls {
            let name = tools.find(&call.name).cloned();
            let name = name.unwrap_or_else(|| Text::encode(&call.name));
            if (self.partials[..parsed].iter()).all(|it| it.name != name.as_bytes()) {
                let partial = PartialCall {
                    name: name.as_bytes().into(),
                    arguments: Text::encode(&call.arguments).as_bytes().into(),
                    ..PartialCall::default()
                };
                self.bytes += partial.len();
                self.partials.push(partial);
            }
            if self.partials.len() > CALLS_MAX {
                return None;
            }
        }
        Some(())
    }

    pub fn ends_in_whole_call(&mut self) -> bool {
        (self.partials.last_mut()).is_some_and(PartialCall::has_whole_arguments)
    }

    /// The last call of a turn that was `cut` keeps its arguments as far as they got.
    pub fn finish(
        self,
        cut: bool,
        tools: Option<&ToolNames>,
        ids: &mut fastrand::Rng,
    ) -> Vec<ToolCall> {
        let text = |escaped: Vec<u8>| Text::from_parsed(escaped.into());
        let mut partials = self.partials;
        partials.retain(|partial| partial.len() > 0 && !(cut && partial.name.is_empty()));
        let whole = partials.len().saturating_sub(usize::from(cut));
        let calls = partials.into_iter().enumerate().map(|(position, partial)| {
            let arguments = match text(partial.arguments) {
                Some(it) if position < whole && matches!(it.decode().trim(), "" | "null") => {
                    "{}".into()
                }
                arguments => arguments.unwrap_or_default(),
            };
            let name = text(partial.name).unwrap_or_default();
            let declared = tools.and_then(|tools| tools.find(&name.decode()));
            ToolCall {
                id: Self::new_id(ids),
                name: declared.cloned().unwrap_or(name),
                arguments,
            }
        });
        calls.collect()
    }

    /// The call that a fragment belongs to; `None` if it opens a new one.
    fn owner(&mut self, fragment: &CallFragment<'_>, id: Option<u64>) -> Option<usize> {
        let in_place =
            |partial: &PartialCall| fragment.index.is_none() || partial.index == fragment.index;
        let same_id = |partial: &PartialCall| id.is_some() && partial.id == id;
        let partials = || self.partials.iter();
        let at = partials()
            .rposition(|partial| in_place(partial) && same_id(partial))
            .or_else(|| partials().rposition(in_place));
        if fragment.name.is_empty() {
            return at.or_else(|| partials().rposition(same_id));
        }
        at.filter(|&at| !self.partials[at].is_followed_by(fragment, id))
    }
}

impl PartialCall {
    /// Whether a fragment that has a name is the next call rather than more of this one.
    fn is_followed_by(&mut self, fragment: &CallFragment<'_>, id: Option<u64>) -> bool {
        if self.name.is_empty() {
            return false;
        }
        if let (Some(own), Some(other)) = (self.id, id) {
            if own != other {
                return true;
            }
            if self.name == fragment.name && self.is_restated_by(fragment) {
                return false;
            }
        }
        let restarts = self.name != fragment.name || fragment.arguments.starts_with(b"{");
        restarts && self.has_whole_arguments()
    }

    fn extend(&mut self, fragment: &CallFragment<'_>) {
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
    fn is_restated_by(&mut self, fragment: &CallFragment<'_>) -> bool {
        (self.arguments == b"{}" && fragment.arguments.starts_with(b"{"))
            || (self.arguments == fragment.arguments && self.has_whole_arguments())
    }

    fn has_whole_arguments(&mut self) -> bool {
        if self.failed_checks == CHECKS_MAX || !self.arguments.trim_ascii_end().ends_with(b"}") {
            return false;
        }
        let is_whole = is_object(&Escaped::trusted(&self.arguments).decode());
        self.failed_checks += u8::from(!is_whole);
        is_whole
    }

    fn len(&self) -> usize {
        self.name.len() + self.arguments.len()
    }
}
