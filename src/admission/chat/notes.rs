//! Tells the model of what a request asks for and cannot have, where a refusal would not help.

use crate::canonical::{Abilities, Conventions, Message, Part, Request, Role};
use crate::catalog::ServedModel;
use crate::json::Text;

const NO_VISION: &str = "[An image was left out here, because this model cannot see images.]";
const NO_SEARCH: &str =
    "[Web search is unavailable. Answer without it, and say that you could not search.]";

/// Adds the notes that the request's API promises.
pub fn add(model: &ServedModel, request: &mut Request, can_search: bool) {
    let promises = |note| request.conventions.contains(note);
    if promises(Conventions::NOTES_OLD_IMAGES)
        && !model.routes.abilities().contains(Abilities::IMAGES)
    {
        replace_old_images(&mut request.messages);
    }
    let must_search = request.search.as_ref().is_some_and(|it| it.forced);
    if promises(Conventions::NOTES_MISSING_SEARCH) && must_search && !can_search {
        note_missing_search(&mut request.messages);
    }
}

/// Replaces every image but those that the user has just added. A client sends the others again
/// with each turn, so a refusal would end its session.
fn replace_old_images(messages: &mut [Message]) {
    let last_input = |it: &Message| matches!(it.role, Role::User | Role::Tool);
    let is_result = |at: usize| messages[at].role == Role::Tool;
    // Clients also put an image that a tool has read in a message after the tool's result.
    let new = (messages.iter().rposition(last_input))
        .filter(|&at| !is_result(at) && !is_result(at.saturating_sub(1)));
    let old = (0..).zip(messages).filter(|&(at, _)| Some(at) != new);
    for part in old.flat_map(|(_, message)| &mut message.content) {
        if let Part::Image(_) = part {
            *part = Part::Text(Text::from_static(NO_VISION));
        }
    }
}

fn note_missing_search(messages: &mut [Message]) {
    if let Some(question) = messages.iter_mut().rfind(|it| it.role == Role::User) {
        let note = Text::from_static(NO_SEARCH);
        question.content.push(Part::Text(note));
    }
}
