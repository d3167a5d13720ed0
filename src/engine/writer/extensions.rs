//! Writes what lies beyond OpenAI's API: the client's extensions, and the route's `extra_body`.

use serde_json::Value;

use crate::canonical::{Abilities, Constraint, PassedField, Request};
use crate::engine::{ConstraintForm, Dialect, UpstreamRequest};
use crate::json::ObjectWriter;

pub(super) fn write_fields(
    body: &mut ObjectWriter<'_>,
    dialect: &Dialect,
    upstream: &UpstreamRequest<'_>,
) {
    let request = upstream.request;
    let fields = request.extensions.as_ref().map_or(&[][..], |it| &it.fields);
    for field in fields.iter().filter(|it| !it.needs.is_empty()) {
        match field.needs {
            Abilities::MIN_TOKENS => body.optional(&field.name, min_tokens(field, upstream)),
            _ => body.json(&field.name, &field.value),
        }
    }
    if let Some(constraint) = request.constraint().filter(|_| !request.must_call()) {
        write_constraint(body, dialect.constraint_form, constraint);
    }
    for (name, value) in &dialect.extra_body.fields {
        if !has_field(fields, name) && !has_sampler(request, dialect, name) {
            body.value(name, value);
        }
    }
}

/// Our `own` variables beat the client's, and the client's beat the operator's.
pub(super) fn write_template_variables(
    body: &mut ObjectWriter<'_>,
    dialect: &Dialect,
    request: &Request,
    own: &[(&str, Value)],
) {
    let clients = (request.extensions.as_ref()).map_or(&[][..], |it| &it.template_variables);
    let operators = &dialect.extra_body.template_variables;
    if own.is_empty() && clients.is_empty() && operators.is_empty() {
        return;
    }
    let is_own = |name: &str| own.iter().any(|&(own, _)| own == name);
    body.object("chat_template_kwargs", |variables| {
        for (name, value) in own {
            variables.value(name, value);
        }
        for variable in clients.iter().filter(|it| !is_own(&it.name)) {
            variables.json(&variable.name, &variable.value);
        }
        for (name, value) in operators {
            if !is_own(name) && !has_field(clients, name) {
                variables.value(name, value);
            }
        }
    });
}

fn write_constraint(body: &mut ObjectWriter<'_>, form: ConstraintForm, constraint: &Constraint) {
    let (name, source) = match (constraint, form) {
        (Constraint::Regex(source), _) => ("regex", source),
        (Constraint::Grammar(source), ConstraintForm::Ebnf) => ("ebnf", source),
        (Constraint::Grammar(source), _) => ("grammar", source),
    };
    match form {
        ConstraintForm::StructuredOutputs => {
            body.object("structured_outputs", |nested| nested.text(name, source));
        }
        ConstraintForm::Grammar | ConstraintForm::Ebnf => body.text(name, source),
    }
}

/// An attempt that resumes owes only the rest, and engines refuse a minimum above the cap.
fn min_tokens(field: &PassedField, upstream: &UpstreamRequest<'_>) -> Option<u32> {
    let asked: u32 = str::from_utf8(field.value.as_bytes()).ok()?.parse().ok()?;
    let cap = upstream.max_tokens.unwrap_or(u32::MAX);
    let written = match (upstream.resume, upstream.request.max_tokens) {
        (Some(_), Some(whole_cap)) => whole_cap.saturating_sub(cap),
        _ => 0,
    };
    Some(asked.saturating_sub(written).min(cap))
}

fn has_field(fields: &[PassedField], name: &str) -> bool {
    fields.iter().any(|field| *field.name == *name)
}

fn has_sampler(request: &Request, dialect: &Dialect, name: &str) -> bool {
    let sampling = &request.sampling;
    match name {
        "temperature" => sampling.temperature.is_some(),
        "top_p" => sampling.top_p.is_some(),
        "top_k" => sampling.top_k.is_some() || dialect.needs_top_k_for_greedy(request),
        "min_p" => sampling.min_p.is_some(),
        "frequency_penalty" => sampling.frequency_penalty.is_some(),
        "presence_penalty" => sampling.presence_penalty.is_some(),
        "logit_bias" => sampling.logit_bias.is_some(),
        _ if name == dialect.repetition_field => sampling.repetition_penalty.is_some(),
        _ => name == dialect.seed_field && sampling.seed.is_some(),
    }
}
