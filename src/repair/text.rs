//! The repairs of one choice's text, in their order.

use super::filter::{Found, MarkupFilter, TextEnd};
use super::markers::Markers;
use super::names::ToolNames;
use super::rules::RepairRules;
use super::think::{Piece, ThinkTags};
use crate::json::Escaped;

#[derive(Clone)]
pub struct TextRepair {
    tags: ThinkTags,
    filters: Filters,
    rules: RepairRules,
}

#[derive(Clone)]
struct Filters {
    answer: MarkupFilter,
    /// A trace may hold the call or the JSON that was asked for, but only until an answer begins.
    trace: Option<Box<MarkupFilter>>,
}

impl TextRepair {
    /// The most that it allocates before it has read anything, besides the names of the tools.
    pub const HEAP_BYTES: usize = size_of::<MarkupFilter>();

    /// `answer` is the start of the answer, if the model goes on from one.
    pub fn new(tags: ThinkTags, rules: RepairRules, answer: &str) -> Self {
        let reads_trace = rules.expects_structure() && answer.is_empty();
        let filters = Filters {
            answer: MarkupFilter::for_answer(&rules, answer),
            trace: reads_trace.then(|| Box::new(MarkupFilter::for_trace(&rules))),
        };
        Self {
            tags,
            filters,
            rules,
        }
    }

    pub fn markers(&self) -> &Markers {
        &self.rules.markers
    }

    pub fn tools(&self) -> Option<&ToolNames> {
        self.rules.tools.as_ref()
    }

    /// Text that the engine itself classed as reasoning.
    #[inline]
    pub fn push_reasoning(&mut self, text: Escaped<'_>, emit: &mut impl FnMut(Piece<'_>)) {
        let (filters, rules) = (&mut self.filters, &self.rules);
        (self.tags).push_reasoning(text, &mut |piece| filters.push(piece, rules, emit));
    }

    #[inline]
    pub fn push_content(
        &mut self,
        text: Escaped<'_>,
        logprobs: &[u8],
        emit: &mut impl FnMut(Piece<'_>),
    ) {
        let (filters, rules) = (&mut self.filters, &self.rules);
        (self.tags).push_content(text, logprobs, rules, &mut |piece| {
            filters.push(piece, rules, emit);
        });
    }

    /// Whether a whole think block has been taken out of the content.
    pub fn has_moved_block(&self) -> bool {
        self.tags.has_closed_block()
    }

    /// Whether a whole block is held, because it may turn out to be the answer.
    #[inline]
    pub fn holds_block(&self) -> bool {
        self.tags.holds_block()
    }

    /// Gives up waiting for the end of that block, and emits it as the trace.
    pub fn release_block(&mut self, emit: &mut impl FnMut(Piece<'_>)) {
        let (filters, rules) = (&mut self.filters, &self.rules);
        (self.tags).release_block(&mut |piece| filters.push(piece, rules, emit));
    }

    /// Emits the text that is held, and returns what turned out to be calls or JSON.
    pub fn finish(
        &mut self,
        is_cut: bool,
        has_calls: bool,
        emit: &mut impl FnMut(Piece<'_>),
    ) -> Found {
        let (filters, rules) = (&mut self.filters, &self.rules);
        let needs_answer = !is_cut && !has_calls;
        self.tags.flush(needs_answer, rules, &mut |piece| {
            filters.push(piece, rules, emit);
        });

        let end = if is_cut { TextEnd::Cut } else { TextEnd::Stop };
        // Whitespace alone is no answer, so the trace decides what becomes of it.
        let in_answer = match filters.answer.is_blank() {
            true => Found::default(),
            false => filters.finish_answer(end, rules, emit),
        };
        let trace_end = match needs_answer && in_answer.calls.is_empty() {
            true => TextEnd::Stop,
            false => TextEnd::Plain,
        };
        let in_trace = finish_trace(&mut filters.trace, trace_end, rules, emit);
        if has_calls || !in_trace.calls.is_empty() || in_trace.json.is_some() {
            filters.answer.drop_leading_space();
        }
        filters.finish_answer(end, rules, emit);
        if in_answer.call_bytes > 0 {
            in_answer
        } else {
            in_trace
        }
    }
}

impl Filters {
    #[inline]
    fn push(&mut self, piece: Piece<'_>, rules: &RepairRules, emit: &mut impl FnMut(Piece<'_>)) {
        match (piece, &mut self.trace) {
            (Piece::Trace(_), None) => emit(piece),
            (Piece::Trace(text), Some(trace)) => {
                trace.push(text, &[], rules, &mut |text, _| emit(Piece::Trace(text)));
            }
            (Piece::Answer(text, logprobs), trace) => {
                let emit = &mut emit_answer(trace, rules, emit);
                self.answer.push(text, logprobs, rules, emit);
            }
        }
    }

    fn finish_answer(
        &mut self,
        end: TextEnd,
        rules: &RepairRules,
        emit: &mut impl FnMut(Piece<'_>),
    ) -> Found {
        let emit = &mut emit_answer(&mut self.trace, rules, emit);
        self.answer.finish(end, rules, emit)
    }
}

/// Emits text of the answer, after whatever the trace still holds.
#[inline]
fn emit_answer(
    trace: &mut Option<Box<MarkupFilter>>,
    rules: &RepairRules,
    emit: &mut impl FnMut(Piece<'_>),
) -> impl FnMut(Escaped<'_>, &[u8]) {
    move |text, logprobs| {
        if trace.is_some() {
            finish_trace(trace, TextEnd::Plain, rules, emit);
        }
        emit(Piece::Answer(text, logprobs));
    }
}

#[cold]
fn finish_trace(
    trace: &mut Option<Box<MarkupFilter>>,
    end: TextEnd,
    rules: &RepairRules,
    emit: &mut dyn FnMut(Piece<'_>),
) -> Found {
    let emit = &mut |text: Escaped<'_>, _: &[u8]| emit(Piece::Trace(text));
    (trace.take()).map_or_else(Found::default, |mut it| it.finish(end, rules, emit))
}
