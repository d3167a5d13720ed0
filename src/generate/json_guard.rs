//! Passes on the continuation of a JSON answer only while it can still be valid.
//!
//! No grammar holds a model that goes on from the middle of a document. Where it strays, the attempt
//! ends with the text that the schema forces there, and the round is redone from that point.

use crate::canonical::{Ending, FinishReason, OutputFormat, Request, Role, Turn};
use crate::engine::{Completion, Delta, HeldOutput};
use crate::json::Text;
use crate::repair::JsonPrefix;

pub struct JsonGuard {
    /// `None` if the text was already past saving.
    prefix: Option<JsonPrefix>,
    /// The route was told the schema, so its count of the prompt is not the client's.
    is_prompt_longer: bool,
    has_ended: bool,
}

impl JsonGuard {
    /// `None` unless `written` is the start of an answer that has to be JSON.
    pub fn new(request: &Request, written: &Text) -> Option<Self> {
        if request.format == OutputFormat::Text || written.is_empty() || request.must_call() {
            return None;
        }
        let after = |own: &str| {
            let mut prefix = JsonPrefix::new(&request.format)?;
            let mut takes = |text: &str| prefix.extend(text) == text.len();
            (takes(own) && takes(&written.decode())).then_some(prefix)
        };
        // The output either goes on from the client's prefill, or ignores it.
        let own = request
            .messages
            .last()
            .filter(|it| it.role == Role::Assistant);
        let prefix = own.and_then(|it| after(&Turn::of(it).plain_text()));
        let prefix = prefix.or_else(|| after(""));
        // Remarks may come before a call, and need not be JSON.
        (prefix.is_some() || !request.offers_tools()).then_some(Self {
            prefix,
            is_prompt_longer: request.format != OutputFormat::JsonObject,
            has_ended: false,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn pass(&mut self, delta: Delta<'_>, sink: &mut impl FnMut(Delta<'_>)) {
        match delta {
            _ if self.has_ended => {}
            Delta::Content {
                choice,
                text,
                tokens,
                ..
            } => {
                let Some(instead) = self.replacement(&text.decode()) else {
                    return sink(delta);
                };
                let output = HeldOutput::Text { bytes: 0 };
                sink(match instead.is_empty() {
                    true => Delta::Held {
                        choice,
                        output,
                        tokens,
                    },
                    false => Delta::Content {
                        choice,
                        text: instead.escaped(),
                        logprobs: &[],
                        tokens,
                    },
                });
                self.end(sink);
            }
            Delta::Finished(mut completion) if self.is_prompt_longer => {
                (completion.usage.prompt, completion.usage.cached) = (None, None);
                sink(Delta::Finished(completion));
            }
            _ => sink(delta),
        }
    }

    /// `None` if the text can stand as it is.
    fn replacement(&mut self, text: &str) -> Option<Text> {
        let Some(prefix) = &mut self.prefix else {
            return Some(Text::default());
        };
        let taken = prefix.extend(text);
        (taken < text.len())
            .then(|| Text::encode(&(text[..taken].to_owned() + &prefix.extend_as_forced())))
    }

    fn end(&mut self, sink: &mut impl FnMut(Delta<'_>)) {
        self.has_ended = true;
        let ending = Ending {
            reason: FinishReason::Stop,
            calls: Vec::new(),
        };
        sink(Delta::Finished(Completion {
            choices: vec![ending],
            ..Completion::default()
        }));
    }
}
