//! Takes one choice's output through the repairs that belong to an attempt.

use super::{Delta, Ending};
use crate::canonical::{Fault, FinishReason, OutputFormat, Request};
use crate::engine::Dialect;
use crate::engine::order::PrefillPlan;
use crate::json::{Escaped, Text, UNICODE_ESCAPE_BYTES, trailing_high_surrogate};
use crate::repair::{Calls, Fragment, Piece, Seam, Start, ThinkTags};

/// The field that text arrived in.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Channel {
    Reasoning,
    #[default]
    Content,
}

#[derive(Clone)]
pub(super) struct Choice {
    seam: Option<Box<Seam>>,
    /// Some parsers class the continuation of an answer as reasoning.
    continues_answer: bool,
    tags: ThinkTags,
    calls: Calls,
    /// The first half of a surrogate pair that a chunk ended on.
    half_character: Option<[u8; UNICODE_ESCAPE_BYTES]>,
    has_output: bool,
    reason: Option<FinishReason>,
}

impl Choice {
    pub fn new(dialect: &Dialect, request: &Request, opening: &PrefillPlan<'_>) -> Self {
        let start = match &opening.prefill {
            Some(_) if opening.continues_answer() => Start::InAnswer,
            Some(_) if dialect.splits_trace => Start::Closed,
            Some(_) => Start::InTrace,
            None if !opening.pre_opened => Start::Closed,
            None if request.format == OutputFormat::Text => Start::Open,
            None => Start::OpenUnlessJson,
        };
        let sent = opening
            .prefill
            .as_ref()
            .map_or("", |prefill| prefill.tail());
        Self {
            seam: Seam::new(sent, &opening.trimmed, dialect.echoes_prefill).map(Box::new),
            continues_answer: opening.continues_answer(),
            tags: ThinkTags::new(start),
            calls: Calls::default(),
            half_character: None,
            has_output: false,
            reason: None,
        }
    }

    pub fn has_output(&self) -> bool {
        self.has_output
    }

    pub fn is_finished(&self) -> bool {
        self.reason.is_some()
    }

    pub fn expect_echo(&mut self) {
        if let Some(seam) = &mut self.seam {
            seam.expect_echo();
        }
    }

    /// Takes the inside of a string whose `\u` escapes may be broken.
    pub fn unchecked_text(
        &mut self,
        channel: Channel,
        inside: &str,
        logprobs: &[u8],
        outlet: &mut Outlet<'_, impl FnMut(Delta<'_>)>,
    ) -> Result<(), Fault> {
        if inside.is_empty() && logprobs.is_empty() {
            return Ok(());
        }
        if let Some(text) =
            Escaped::check(inside.as_bytes()).filter(|_| self.half_character.is_none())
        {
            self.text(channel, text, logprobs, outlet);
            return Ok(());
        }
        let mut joined = self.half_character.take().map_or_else(Vec::new, Vec::from);
        joined.extend_from_slice(inside.as_bytes());
        self.half_character = trailing_high_surrogate(&joined);
        joined.truncate(joined.len() - self.half_character.map_or(0, |half| half.len()));
        let mended = Text::from_parsed(joined.into()).ok_or(Fault::Broken)?;
        let checked = Escaped::check(mended.as_bytes()).ok_or(Fault::Broken)?;
        outlet.count(UNICODE_ESCAPE_BYTES);
        self.route(channel, checked, logprobs, outlet);
        Ok(())
    }

    pub fn text(
        &mut self,
        channel: Channel,
        text: Escaped<'_>,
        logprobs: &[u8],
        outlet: &mut Outlet<'_, impl FnMut(Delta<'_>)>,
    ) {
        if self.half_character.take().is_some() {
            self.route(channel, Escaped::REPLACEMENT, &[], outlet);
        }
        self.route(channel, text, logprobs, outlet);
    }

    pub fn call(
        &mut self,
        fragment: Fragment<'_>,
        outlet: &mut Outlet<'_, impl FnMut(Delta<'_>)>,
    ) -> Result<(), Fault> {
        let bytes = fragment.name.len() + fragment.arguments.len();
        if bytes > 0 {
            self.has_output = true;
            outlet.count(bytes);
        }
        self.calls.push(fragment).ok_or(Fault::Broken)
    }

    pub fn finish(&mut self, reason: FinishReason, outlet: &mut Outlet<'_, impl FnMut(Delta<'_>)>) {
        if matches!(self.reason, None | Some(FinishReason::Stop)) {
            self.reason = Some(reason);
        }
        if let Some(held) = self.seam.take().map(|seam| seam.flush()) {
            self.route(Channel::Content, Text::encode(&held).escaped(), &[], outlet);
        }
        let needs_answer = reason == FinishReason::Stop && self.calls.is_empty();
        self.tags
            .flush(needs_answer, &mut |piece| outlet.give(piece));
    }

    pub fn end(
        &mut self,
        ids: &mut fastrand::Rng,
        outlet: &mut Outlet<'_, impl FnMut(Delta<'_>)>,
    ) -> Ending {
        let reason = self.reason.unwrap_or(FinishReason::Stop);
        self.finish(reason, outlet);
        let calls = std::mem::take(&mut self.calls).finish(reason != FinishReason::Stop, ids);
        let called = reason == FinishReason::Stop && !calls.is_empty();
        Ending {
            reason: if called {
                FinishReason::ToolCalls
            } else {
                reason
            },
            calls,
        }
    }

    fn route(
        &mut self,
        channel: Channel,
        text: Escaped<'_>,
        logprobs: &[u8],
        outlet: &mut Outlet<'_, impl FnMut(Delta<'_>)>,
    ) {
        if text.is_empty() && logprobs.is_empty() {
            return;
        }
        self.has_output = true;
        let past_seam;
        let mut text = text;
        if let Some(seam) = &mut self.seam {
            let Some(new) = seam.push(&text.decode()) else {
                return outlet.count_repeat();
            };
            self.seam = None;
            past_seam = Text::encode(&new);
            text = past_seam.escaped();
        }
        outlet.count(text.len());
        let give = &mut |piece: Piece<'_>| outlet.give(piece);
        match channel {
            Channel::Reasoning if !self.continues_answer => self.tags.push_reasoning(text, give),
            _ => self.tags.push_content(text, logprobs, give),
        }
    }
}

/// Gives the deltas of one chunk of one choice, and sees that the chunk is counted once.
pub(super) struct Outlet<'a, S> {
    choice: u32,
    sink: &'a mut S,
    /// The chunk's tokens and bytes, once it is known to hold output.
    weight: Option<(u32, usize)>,
    counted: bool,
}

impl<'a, S: FnMut(Delta<'_>)> Outlet<'a, S> {
    pub fn new(choice: u32, sink: &'a mut S) -> Self {
        Self {
            choice,
            sink,
            weight: None,
            counted: false,
        }
    }

    pub fn close(self) {
        if let Some((tokens, bytes)) = self.weight.filter(|_| !self.counted) {
            (self.sink)(Delta::Held { tokens, bytes });
        }
    }

    fn count(&mut self, bytes: usize) {
        self.weight = Some((1, bytes + self.weight.map_or(0, |(_, bytes)| bytes)));
    }

    fn count_repeat(&mut self) {
        self.weight.get_or_insert((0, 0));
    }

    fn give(&mut self, piece: Piece<'_>) {
        let choice = self.choice;
        let tokens = match self.weight {
            Some((tokens, _)) if !self.counted => tokens,
            _ => 0,
        };
        self.counted |= tokens > 0;
        (self.sink)(match piece {
            Piece::Trace(text) => Delta::Reasoning {
                choice,
                text,
                tokens,
            },
            Piece::Answer(text, logprobs) => Delta::Content {
                choice,
                text,
                logprobs,
                tokens,
            },
        });
    }
}
