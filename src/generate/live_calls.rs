//! Tool calls that the client is shown while the model writes them.
//!
//! A call is shown up to the brace that closes its arguments. That brace waits for the check and
//! the charge, so what the client has before then is never JSON that it could run.

use crate::canonical::{Conventions, Ending, Event, FinishReason, Request, ToolCall};
use crate::exchange::EventSink;
use crate::json::{Escaped, Text, is_object};
use crate::repair::CallAssembler;

/// The calls of one choice that have been started. They are always its first calls.
#[derive(Default)]
pub struct LiveCalls(Vec<LiveCall>);

struct LiveCall {
    name: Text,
    /// The escaped arguments that the client has.
    shown: Vec<u8>,
    scanner: ObjectScanner,
    /// What the client still lacks, once the call has been checked.
    rest: Text,
}

/// Which calls may be shown.
pub struct LiveRules<'a> {
    pub request: &'a Request,
    /// The client is about to give up on a silent stream, so it gets calls that it wanted held.
    pub is_overdue: bool,
    /// The gateway answers this tool itself.
    pub search_tool: Option<&'a Text>,
    pub id_seed: u64,
}

impl LiveCalls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sends what is new in the calls that have been written so far.
    pub fn show(
        &mut self,
        choice: u32,
        written: &CallAssembler,
        rules: &LiveRules,
        client: &mut EventSink,
    ) {
        for (index, (name, arguments)) in (0..rules.calls_max()).zip(written.so_far()) {
            if index == self.0.len() {
                // Any other call may yet be mended.
                let Some(name) = rules.tool(name).filter(|_| arguments.starts_with(b"{")) else {
                    return;
                };
                let seed = rules.id_seed ^ (u64::from(choice) << 16 | index as u64);
                let id = &CallAssembler::new_id(&mut fastrand::Rng::with_seed(seed));
                client(Event::CallStarted {
                    choice,
                    index,
                    id,
                    name,
                });
                self.0.push(LiveCall {
                    name: name.clone(),
                    shown: Vec::new(),
                    scanner: ObjectScanner::default(),
                    rest: Text::default(),
                });
            }
            let call = &mut self.0[index];
            let text =
                (call.scanner).advance(arguments.get(call.shown.len()..).unwrap_or_default());
            if !text.is_empty() {
                call.shown.extend_from_slice(text.as_bytes());
                client(Event::CallArguments {
                    choice,
                    index,
                    text,
                });
            }
        }
    }

    /// Whether the ending is valid, and agrees with what the client has been shown.
    ///
    /// Validation may mend arguments. Where that would change what has been shown, they stay as the
    /// model wrote them, unless their tool is strict.
    pub fn check(
        &mut self,
        request: &Request,
        ending: &mut Ending,
        validate: impl FnOnce(&mut Ending) -> bool,
    ) -> bool {
        let shown_calls = ending.calls.iter().take(self.0.len());
        let unmended: Vec<_> = shown_calls.map(|call| call.arguments.clone()).collect();
        let is_cut = matches!(
            ending.reason,
            FinishReason::Length | FinishReason::ContentFilter
        );
        let is_valid = match is_cut && !self.is_empty() {
            true => validate_whole_calls(request, ending, validate),
            false => validate(ending),
        };
        if !is_valid {
            return false;
        }
        for ((live, call), unmended) in self.0.iter_mut().zip(&ending.calls).zip(unmended) {
            let shown = Escaped::trusted(&live.shown).decode();
            let rest_of = |whole: &str| whole.strip_prefix(&*shown).map(Text::encode);
            let is_strict = (request.tools.iter()).any(|it| it.strict && it.name == live.name);
            let rest = rest_of(&call.arguments.decode()).or_else(|| {
                let unmended = unmended.decode();
                rest_of(&unmended).filter(|_| !is_strict && is_object(&unmended))
            });
            match rest {
                Some(rest) if call.name == live.name => live.rest = rest,
                _ => return false,
            }
        }
        ending.calls.len() >= self.0.len() || ending.reason == FinishReason::Length
    }

    /// Sends the last bytes of the calls that were shown, and then the other calls.
    pub fn write_ending(&self, choice: u32, calls: &[ToolCall], client: &mut EventSink) {
        for (index, call) in self.0.iter().enumerate() {
            if !call.rest.is_empty() {
                let text = call.rest.escaped();
                client(Event::CallArguments {
                    choice,
                    index,
                    text,
                });
            }
        }
        if let Some(calls @ [_, ..]) = calls.get(self.0.len()..) {
            client(Event::Calls { choice, calls });
        }
    }
}

/// Validation lets a turn that was cut pass, but a client could run the calls that are whole.
fn validate_whole_calls(
    request: &Request,
    ending: &mut Ending,
    validate: impl FnOnce(&mut Ending) -> bool,
) -> bool {
    let unfinished = (ending.calls).pop_if(|call| !is_object(&call.arguments.decode()));
    let reason = std::mem::replace(&mut ending.reason, FinishReason::ToolCalls);
    let is_valid = ending.calls.is_empty() || validate(ending);
    ending.reason = reason;
    if request.parallel_tool_calls || ending.calls.is_empty() {
        ending.calls.extend(unfinished);
    }
    is_valid
}

impl<'a> LiveRules<'a> {
    fn calls_max(&self) -> usize {
        let request = self.request;
        let is_serial = request.conventions.contains(Conventions::ONE_OPEN_CALL);
        match request.tool_stream == Some(true) || self.is_overdue {
            false => 0,
            true if is_serial || !request.parallel_tool_calls => 1,
            true => usize::MAX,
        }
    }

    /// The tool that has exactly this name, if its calls may be shown.
    fn tool(&self, name: &[u8]) -> Option<&'a Text> {
        let mut names = self.request.tools.iter().map(|tool| &tool.name);
        let name = names.find(|it| it.as_bytes() == name)?;
        let is_held = self.request.held_tools.contains(name) && !self.is_overdue;
        (self.request.allows_call_of(name) && !is_held && Some(name) != self.search_tool)
            .then_some(name)
    }
}

/// Follows a JSON object through its text, to find the brace that closes it.
#[derive(Default)]
struct ObjectScanner {
    depth: usize,
    is_in_string: bool,
    follows_backslash: bool,
}

impl ObjectScanner {
    /// Takes escaped text up to the closing brace, or up to half of a character.
    fn advance<'a>(&mut self, escaped: &'a [u8]) -> Escaped<'a> {
        let mut taken = 0;
        for (character, width) in Escaped::trusted(escaped).chars() {
            let spelling = &escaped[taken..taken + width];
            if character == char::REPLACEMENT_CHARACTER && Escaped::check(spelling).is_none() {
                break;
            }
            match character {
                _ if self.follows_backslash => self.follows_backslash = false,
                '"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => self.follows_backslash = character == '\\',
                '{' | '[' => self.depth += 1,
                '}' | ']' if self.depth <= 1 => break,
                '}' | ']' => self.depth -= 1,
                _ => {}
            }
            taken += width;
        }
        Escaped::trusted(&escaped[..taken])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn all_but_the_closing_brace_is_shown_however_the_text_arrives(
            key in r#"[a{}\[\]"\\🦀]{0,6}"#,
            after in "[ {}]{0,3}",
            step in 1..9usize,
        ) {
            let object = json!({&key: [{"b": key}], "c": "\u{fffd}"}).to_string();
            let escaped = Text::encode(&(object.clone() + &after));
            let escaped = str::from_utf8(escaped.as_bytes()).unwrap().replace('🦀', r"\ud83e\udd80");
            let (mut scanner, mut shown) = (ObjectScanner::default(), 0);
            for end in (0..escaped.len() + step).step_by(step) {
                let new = scanner.advance(&escaped.as_bytes()[shown..end.min(escaped.len())]);
                prop_assert!(Escaped::check(new.as_bytes()).is_some());
                shown += new.len();
            }
            let shown = Escaped::trusted(&escaped.as_bytes()[..shown]).decode();
            prop_assert_eq!(shown + "}", object);
        }
    }
}
