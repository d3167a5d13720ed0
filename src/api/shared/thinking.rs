//! `reasoning_effort` and the other ways that clients spell it.

use crate::api::refusal::DecodeError;
use crate::canonical::{Effort, Thinking};
use crate::json::{Object, Value};

const OFF: Thinking = Thinking::Effort(Effort::None);

/// Every spelling is checked; the first one given decides.
pub fn read(body: Object) -> Result<Thinking, DecodeError> {
    let spellings = [
        body.optional("reasoning_effort", effort)?,
        body.optional("reasoning", reasoning)?.flatten(),
        body.optional("thinking", thinking)?,
        body.optional("enable_thinking", switch)?,
        (body.optional("chat_template_kwargs", template_switches)?).flatten(),
    ];
    Ok(first(spellings).unwrap_or(Thinking::ModelDefault))
}

/// Applies the `effort` of Anthropic's `output_config`, unless thinking has been switched off.
pub fn apply_effort(thinking: &mut Thinking, config: Object) -> Result<(), DecodeError> {
    let level = config.optional("effort", effort)?;
    *thinking = level.filter(|_| *thinking != OFF).unwrap_or(*thinking);
    Ok(())
}

fn reasoning(field: Value) -> Result<Option<Thinking>, DecodeError> {
    let reasoning = field.object()?;
    let enabled = reasoning.optional("enabled", switch)?;
    Ok(first([
        enabled.filter(|&enabled| enabled == OFF),
        reasoning.optional("effort", effort)?,
        reasoning.optional("max_tokens", budget)?,
        enabled,
    ]))
}

fn thinking(field: Value) -> Result<Thinking, DecodeError> {
    let thinking = field.object()?;
    let budget = thinking.optional("budget_tokens", budget)?;
    let on = budget.unwrap_or(Thinking::On);
    let kinds = [
        ("enabled", on),
        ("adaptive", on),
        ("between_tools", on),
        ("disabled", OFF),
    ];
    Ok(thinking.required("type")?.keyword(&kinds)?)
}

fn template_switches(field: Value) -> Result<Option<Thinking>, DecodeError> {
    let switches = field.object()?;
    let enabled = first([
        switches.optional("enable_thinking", switch)?,
        switches.optional("thinking", switch)?,
    ]);
    Ok(first([
        enabled.filter(|&enabled| enabled == OFF),
        switches.optional("reasoning_effort", effort)?,
        enabled,
    ]))
}

fn effort(field: Value) -> Result<Thinking, DecodeError> {
    let levels = Effort::ALL.map(|effort| (effort.as_str(), Thinking::Effort(effort)));
    Ok(field.keyword(&levels)?)
}

fn switch(field: Value) -> Result<Thinking, DecodeError> {
    Ok(if field.boolean()? { Thinking::On } else { OFF })
}

/// Few engines take a budget of tokens, so it picks a level. A budget of -1 is no limit.
fn budget(field: Value) -> Result<Thinking, DecodeError> {
    Ok(match field.integer(-1..=i64::MAX)? {
        ..0 => Thinking::On,
        0 => OFF,
        1..=2048 => Thinking::Effort(Effort::Low),
        2049..=8192 => Thinking::Effort(Effort::Medium),
        _ => Thinking::Effort(Effort::High),
    })
}

fn first<const N: usize>(spellings: [Option<Thinking>; N]) -> Option<Thinking> {
    spellings.into_iter().flatten().next()
}
