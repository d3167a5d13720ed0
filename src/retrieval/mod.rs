//! The work of embedding texts, or of scoring them against a query.
//!
//! It is one round, which is split into parts. The client hears nothing until all are answered.

mod attempt;
mod conversion;
mod plan;

use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;

use crate::admission::{AdmittedRetrieval, DecodedRetrieval, retrieval_demand, retrieval_round};
use crate::canonical::{
    Demand, Error, ErrorCode, Event, Fault, Operation, RequestId, RetrievalRequest,
    RetrievalResults, Tokens,
};
use crate::catalog::{Route, ServedModel};
use crate::engine::retrieval::BatchOutputs;
use crate::exchange::{AttemptStart, EventSink, PartId, Step, Work, WorkStatus};
use crate::json::RawJson;
use crate::tokens;
use attempt::{PartAttempt, PartOutcome};
use conversion::Conversion;
use plan::{ADDED_TOKENS_MAX, PartPlan};

pub struct Retrieval {
    model: Arc<ServedModel>,
    request: Arc<RetrievalRequest>,
    stage: Stage,
    plan: PartPlan,
    /// Every part that has begun. Its place here is its id.
    parts: Vec<Part>,
    /// The input that was found too long.
    too_long: Option<usize>,
}

enum Stage {
    Unfunded,
    Funded,
    Racing,
    /// This is also the stage that a failed conversion leaves.
    Converting,
    Embedded(Vec<RawJson>),
    Scored(Vec<f64>),
}

struct Part {
    inputs: Range<usize>,
    outputs: Option<BatchOutputs>,
    counted_tokens: Option<u32>,
}

impl Retrieval {
    /// The first inputs of a part, as many as the route takes in one request.
    fn inputs_for(&self, part: PartId, route: &Route) -> Range<usize> {
        let Range { start, end } = self.parts[part.0].inputs;
        start..end.min(start + route.retrieval.inputs_max())
    }

    /// Joins the parts' outputs in the order of the inputs.
    fn gather(&mut self) -> Step<Conversion> {
        let (mut vectors, mut scores) = (Vec::new(), Vec::new());
        let mut parts = take(&mut self.parts);
        parts.sort_unstable_by_key(|part| part.inputs.start);
        for outputs in parts.into_iter().filter_map(|part| part.outputs) {
            match outputs {
                BatchOutputs::Vectors(more) => vectors.extend(more),
                BatchOutputs::Scores(more) => scores.extend(more),
            }
        }
        match self.request.operation {
            Operation::Embed {
                dimensions,
                encoding,
            } => {
                self.stage = Stage::Converting;
                Step::Run(Box::new(Conversion {
                    vectors,
                    dimensions,
                    encoding,
                }))
            }
            Operation::Rerank { .. } => {
                self.stage = Stage::Scored(scores);
                Step::Done
            }
        }
    }
}

impl Work for Retrieval {
    type Request = DecodedRetrieval;
    type Attempt = PartAttempt;
    type Task = Conversion;

    fn new(_: RequestId, _workspace: u64, admitted: AdmittedRetrieval) -> Self {
        let AdmittedRetrieval { model, request } = admitted;
        Self {
            plan: PartPlan::new(&model.routes, request.inputs.len()),
            model,
            request: Arc::new(request),
            stage: Stage::Unfunded,
            parts: Vec::new(),
            too_long: None,
        }
    }

    fn next_step(&mut self, _: &mut EventSink) -> Step<Conversion> {
        match self.stage {
            Stage::Unfunded => {
                self.stage = Stage::Funded;
                Step::Fund(retrieval_round(&self.model, self.request.batch()))
            }
            Stage::Funded => {
                self.stage = Stage::Racing;
                Step::RaceParts
            }
            Stage::Racing => self.gather(),
            Stage::Converting => Step::Refuse(Box::new(Error::internal())),
            Stage::Embedded(_) | Stage::Scored(_) => Step::Done,
        }
    }

    fn handle_task(&mut self, vectors: Option<Option<Vec<RawJson>>>, _: &mut EventSink) {
        if let Some(vectors) = vectors.flatten() {
            self.stage = Stage::Embedded(vectors);
        }
    }

    fn next_part(&mut self, running: usize) -> Option<(PartId, Demand)> {
        if running >= self.plan.running_max {
            return None;
        }
        let (part, batch) = (PartId(self.parts.len()), self.request.batch());
        let inputs = self.plan.next(batch)?;
        let tokens = tokens::estimate_batch(batch.part(inputs.clone()));
        self.parts.push(Part {
            inputs,
            outputs: None,
            counted_tokens: None,
        });
        Some((part, retrieval_demand(&self.request, tokens)))
    }

    fn split_part(&mut self, part: PartId, fault: Fault) -> bool {
        let inputs = self.parts[part.0].inputs.clone();
        if !matches!(fault, Fault::ContextOverflow { .. }) {
            return false;
        }
        if inputs.len() == 1 {
            self.too_long = Some(inputs.start);
            return false;
        }
        self.plan.isolate_longest(self.request.batch(), inputs);
        true
    }

    fn part_usage(&self, part: PartId, route: &Route) -> (Tokens, bool) {
        let batch = self.request.batch().part(self.inputs_for(part, route));
        let counted = self.parts[part.0].counted_tokens;
        let most: usize = batch.sizes().map(|it| it + ADDED_TOKENS_MAX).sum();
        let counted = counted.filter(|&tokens| tokens as usize <= most);
        let tokens = Tokens {
            prompt: counted.unwrap_or_else(|| tokens::estimate_batch(batch)),
            ..Tokens::default()
        };
        (tokens, counted.is_none())
    }

    fn attempt(&self, start: &AttemptStart) -> PartAttempt {
        let part = PartId::of(start.id);
        PartAttempt {
            part,
            request: self.request.clone(),
            inputs: self.inputs_for(part, &start.route),
            target: start.route.retrieval.clone(),
            model_context_length: self.model.context_length,
        }
    }

    fn accept(&mut self, outcome: PartOutcome, _: &mut EventSink) -> bool {
        if let Ok((part, reply)) = outcome {
            let part = &mut self.parts[part.0];
            let answered_end = part.inputs.start + reply.outputs.count();
            self.plan.wait(answered_end..part.inputs.end);
            part.inputs.end = answered_end;
            (part.outputs, part.counted_tokens) = (Some(reply.outputs), reply.tokens);
        }
        false
    }

    fn write_ending(&mut self, client: &mut EventSink) {
        match &replace(&mut self.stage, Stage::Converting) {
            Stage::Embedded(vectors) => client(Event::Results(RetrievalResults::Vectors(vectors))),
            Stage::Scored(scores) => client(Event::Results(RetrievalResults::Scores(scores))),
            _ => {}
        }
    }

    /// Admission has reserved the memory of the reply.
    fn status(&self) -> WorkStatus {
        WorkStatus::default()
    }

    fn refusal(&self, fault: Fault) -> Error {
        let (field, with_query) = match self.request.operation {
            Operation::Embed { .. } => ("input", ""),
            Operation::Rerank { .. } => ("documents", " with the query"),
        };
        let (Fault::ContextOverflow { context_length, .. }, Some(index)) = (fault, self.too_long)
        else {
            let message = format!("The model refused `{field}`. Look for a text that is blank.");
            return Error::invalid(field, message);
        };
        let limit = context_length.unwrap_or(self.model.context_length);
        let message = format!(
            "This model's maximum context length is {limit} tokens, and `{field}[{index}]` is \
             longer{with_query}. Split it or shorten it."
        );
        Error::new(ErrorCode::ContextLengthExceeded, message)
            .with_param(format!("{field}[{index}]"))
    }

    fn model(&self) -> &Arc<ServedModel> {
        &self.model
    }
}
