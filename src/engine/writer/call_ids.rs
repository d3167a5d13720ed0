//! Gives replayed calls, and their results, ids in the form that the model was trained on.

use std::collections::HashMap;

use twox_hash::XxHash3_64;

use crate::canonical::ToolCall;
use crate::engine::CallIdForm;
use crate::json::Text;

const SHORT_ID_LEN: usize = 9;
/// No tool has a longer name, and each result would repeat it.
const NAME_BYTES_MAX: usize = 64;

/// An id depends only on the messages up to it, so that each turn's prompt extends the last.
pub(super) struct CallIds<'a> {
    form: CallIdForm,
    /// The calls of the latest turn that has any, and how many calls came before them.
    calls: &'a [ToolCall],
    earlier: usize,
    positions: Option<HashMap<&'a Text, usize>>,
}

impl<'a> CallIds<'a> {
    pub fn new(form: CallIdForm) -> Self {
        Self {
            form,
            calls: &[],
            earlier: 0,
            positions: None,
        }
    }

    pub fn begin_turn(&mut self, calls: &'a [ToolCall]) {
        self.earlier += self.calls.len();
        self.calls = calls;
        if self.form == CallIdForm::Indexed {
            self.positions = Some(calls.iter().map(|call| &call.id).zip(0..).collect());
        }
    }

    pub fn get(&self, id: &Text) -> Text {
        let rewritten = match self.form {
            CallIdForm::Any => None,
            CallIdForm::Short => short(id),
            CallIdForm::Indexed => self.indexed(id),
        };
        rewritten.map_or_else(|| id.clone(), |it| Text::encode(&it))
    }

    fn indexed(&self, id: &Text) -> Option<String> {
        let position = *self.positions.as_ref()?.get(id)?;
        let name = Some(&self.calls[position].name).filter(|it| it.len() <= NAME_BYTES_MAX)?;
        let index = self.earlier + position;
        Some(format!("functions.{}:{index}", name.decode()))
    }
}

/// `None` if the id is short already.
fn short(id: &Text) -> Option<String> {
    if id.len() == SHORT_ID_LEN && id.as_bytes().iter().all(u8::is_ascii_alphanumeric) {
        return None;
    }
    let mut rng = fastrand::Rng::with_seed(XxHash3_64::oneshot(id.decode().as_bytes()));
    Some((0..SHORT_ID_LEN).map(|_| rng.alphanumeric()).collect())
}
