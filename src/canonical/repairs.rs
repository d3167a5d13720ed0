//! The repairs that a request's record names.

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Repairs: u8 {
        /// A think block in the content became the trace.
        const THINK_BLOCK = 1;
        /// A call that was written as text became a call.
        const WRITTEN_CALL = 1 << 1;
        /// JSON that was all of the trace became the answer.
        const ANSWER_IN_TRACE = 1 << 2;
        /// A `stop` after calls became `tool_calls`, or the ending of a cut call became `length`.
        const FINISH_REASON = 1 << 3;
    }
}

impl Repairs {
    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase())
    }
}
