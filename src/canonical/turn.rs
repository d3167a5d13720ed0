//! Which messages join into one turn. What an engine is sent and what is counted both follow it.

use super::request::{Message, Role};
use crate::json::Text;

static PART_SEPARATOR: Text = Text::from_static(r"\n");
static MESSAGE_SEPARATOR: Text = Text::from_static(r"\n\n");

/// One or more messages that a chat template is given as one.
#[derive(Clone, Copy, Debug)]
pub struct Turn<'a> {
    pub role: Role,
    /// Never empty. Only system and user messages ever follow the first.
    pub messages: &'a [Message],
}

/// Which orders of turns a chat template or a provider takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TurnRules {
    /// It shows a system message where it stands, even after the conversation has begun.
    pub late_system: bool,
    /// It refuses a user's turn unless the assistant spoke last, and the other way round.
    pub alternating_roles: bool,
}

impl TurnRules {
    pub const ANY_ORDER: Self = Self {
        late_system: true,
        alternating_roles: false,
    };

    /// The turns of a conversation. The system messages at its start are one turn.
    ///
    /// A late system message that cannot stand alone joins the user's turn or the result before it.
    /// As a user's turn after a result, it would make templates drop the traces of the tool loop.
    pub fn turns(self, messages: &[Message]) -> impl Iterator<Item = Turn<'_>> {
        let mut rest = messages;
        std::iter::from_fn(move || {
            let (first, later) = rest.split_first()?;
            let is_leading = rest.len() == messages.len();
            let role = match first.role {
                Role::System if !is_leading && !self.late_system => Role::User,
                role => role,
            };
            let joins = |next: &&Message| match (role, next.role) {
                (Role::System, Role::System) => is_leading,
                (Role::User | Role::Tool, Role::System) => !self.late_system,
                (Role::User, Role::User) => {
                    self.alternating_roles || (!self.late_system && next.name == first.name)
                }
                _ => false,
            };
            let messages;
            (messages, rest) = rest.split_at(1 + later.iter().take_while(joins).count());
            Some(Turn { role, messages })
        })
    }

    /// The message that has to stand between turns of these roles, if any.
    pub fn filler(self, previous: Role, next: Role) -> Option<Message> {
        let (role, text) = match (previous, next) {
            _ if !self.alternating_roles => return None,
            (Role::User | Role::Tool, Role::User) => (Role::Assistant, "OK."),
            (Role::System | Role::Assistant, Role::Assistant) => (Role::User, "Continue."),
            _ => return None,
        };
        Some(Message::text(role, Text::from_static(text)))
    }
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
            let rules = TurnRules {
                late_system,
                ..TurnRules::ANY_ORDER
            };
            let lines: Vec<_> = rules.turns(&messages).map(line).collect();
            lines.join("|")
        };
        let apart = "system a\n\nb|user c\nd|system e|assistant f|system g";
        assert_eq!(joined(true), apart);
        let together = "system a\n\nb|user c\nd\n\ne|assistant f|user g";
        assert_eq!(joined(false), together);
    }
}
