//! How a new attempt can take over a reply that others have begun.

use crate::canonical::Abilities;

/// The most writing that starting over may waste.
const RESTART_SECONDS_MAX: f32 = 3.0;

/// What an attempt is sent beside the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResumeFrom {
    /// Nothing, so it starts over.
    Fresh,
    /// The reasoning so far.
    Trace,
    /// The answer so far.
    Answer,
    /// The answer so far, and the reasoning that led to it.
    AnswerAfterTrace,
}

impl ResumeFrom {
    pub(super) fn needs(self) -> Abilities {
        match self {
            Self::Fresh => Abilities::empty(),
            Self::Trace => Abilities::TRACE_CONTINUATION,
            Self::Answer => Abilities::CONTINUATION,
            Self::AnswerAfterTrace => Abilities::CONTINUATION_AFTER_TRACE,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ResumeOptions {
    /// The best comes first. It is empty if no attempt can take over.
    pub points: &'static [ResumeFrom],
    /// The size of the output that an attempt is sent unless it starts over.
    pub output_tokens: u32,
    /// The output has reached its cap, so another attempt could add nothing.
    pub is_full: bool,
    /// The client has seen none of the output, so starting over costs only time.
    pub is_unseen: bool,
    /// An engine may hold back part of this reply while the model writes it, as with a tool call.
    pub may_buffer: bool,
    /// The answer has begun, and an engine holds back none of it.
    pub is_in_plain_answer: bool,
}

impl ResumeOptions {
    pub const FRESH: Self = Self {
        points: &[ResumeFrom::Fresh],
        output_tokens: 0,
        is_full: false,
        is_unseen: false,
        may_buffer: false,
        is_in_plain_answer: false,
    };

    pub const NONE: Self = Self {
        points: &[],
        ..Self::FRESH
    };

    /// A continuation is never quite what the model would have written, so output that nobody has
    /// seen is continued only if it took a while to write.
    pub(super) fn after_writing_for(self, seconds: f32) -> Self {
        let points = match self.is_unseen && seconds < RESTART_SECONDS_MAX {
            true => Self::FRESH.points,
            false => self.points,
        };
        Self { points, ..self }
    }

    pub fn resent_tokens(self, from: ResumeFrom) -> u32 {
        match from {
            ResumeFrom::Fresh => 0,
            _ => self.output_tokens,
        }
    }
}
