//! Which messages join into one turn. What an engine is sent and what is counted both follow it.

use super::request::{Message, Role};
use crate::json::Text;

static PART_SEPARATOR: Text = Text::from_static(r"\n");
static MESSAGE_SEPARATOR: Text = Text::from_static(r"\n\n");

/// One or more messages that a chat template is given as one.
#[derive(Clone, Copy, Debug)]
pub struct Turn<'a> {
    pub role: Role,
    /// Never empty. Only system and user messages are ever joined.
    pub messages: &'a [Message],
}

/// The turns of a conversation. The system messages at its start are one turn.
///
/// `late_system` says whether the template takes a system message after that. One that does not
/// may also insist that turns alternate, so the message then joins the user's turn beside it.
pub fn turns(messages: &[Message], late_system: bool) -> impl Iterator<Item = Turn<'_>> {
    let leading = messages.iter().take_while(|it| it.role == Role::System);
    let (leading, rest) = messages.split_at(leading.count());
    let first = (!leading.is_empty()).then_some(Turn {
        role: Role::System,
        messages: leading,
    });
    let runs = rest.chunk_by(move |first, second| match (first.role, second.role) {
        (Role::System | Role::User, Role::System) | (Role::System, Role::User) => !late_system,
        _ => false,
    });
    first.into_iter().chain(runs.map(move |messages| {
        let role = match messages[0].role {
            Role::System if !late_system => Role::User,
            role => role,
        };
        Turn { role, messages }
    }))
}

impl<'a> Turn<'a> {
    pub fn of(message: &'a Message) -> Self {
        Self {
            role: message.role,
            messages: std::slice::from_ref(message),
        }
    }

    /// Gives the turn's text in pieces, with a line break between the parts of a message and a
    /// blank line between messages.
    #[inline]
    pub fn for_each_text(self, mut visit: impl FnMut(&'a Text)) {
        for (position, message) in self.messages.iter().enumerate() {
            if position > 0 {
                visit(&MESSAGE_SEPARATOR);
            }
            for (position, text) in message.texts().enumerate() {
                if position > 0 {
                    visit(&PART_SEPARATOR);
                }
                visit(text);
            }
        }
    }

    /// The turn's whole text, unescaped.
    pub fn plain_text(self) -> String {
        let mut plain = String::new();
        self.for_each_text(|text| plain.push_str(&text.decode()));
        plain
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::canonical::Part;

    #[test]
    fn a_late_system_message_joins_the_user_only_if_the_template_needs_that() {
        let messages = [
            Message::text(Role::System, "a"),
            Message::text(Role::System, "b"),
            Message::new(Role::User, ["c", "d"].map(|it| Part::Text(it.into()))),
            Message::text(Role::System, "e"),
            Message::text(Role::Assistant, "f"),
            Message::text(Role::System, "g"),
        ];
        let joined = |late_system| {
            let line = |turn: Turn| format!("{} {}", turn.role.as_str(), turn.plain_text());
            let lines: Vec<_> = turns(&messages, late_system).map(line).collect();
            lines.join("|")
        };
        let apart = "system a\n\nb|user c\nd|system e|assistant f|system g";
        assert_eq!(joined(true), apart);
        let together = "system a\n\nb|user c\nd\n\ne|assistant f|user g";
        assert_eq!(joined(false), together);
    }
}
