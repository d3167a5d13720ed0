//! The request behind each probe, and how its answer is judged.
//!
//! A judgement rests on what the engine enforces or counts, so that a weak model fails none.

use super::{Outcome, Probe};
use crate::canonical::{
    Effort, Fault, FinishReason, Image, Message, OutputFormat, Part, Request, Role, Thinking, Tool,
    ToolChoice,
};
use crate::engine::{Answer, Engine, Reasoning, Resume, Target, UpstreamRequest};
use crate::json::{Escaped, RawJson};

const QUESTION: &str = "What is the weather in Paris?";
/// Neither gives a reason to call the tool, but an eager model takes the first for one.
const STATEMENT: &str = "I live in Paris.";
const UNRELATED_TASK: &str = "Write a haiku.";
const INVENTION: &str = "List ten random words, with no introduction.";
const COLOUR_QUESTION: &str = "What colour is this image? Answer in one word.";
const TOOL: &str = "get_weather";
const CITY_SCHEMA: &[u8] = br#"{"type":"object","properties":{"city":{"type":"string"}},"required":["city"],"additionalProperties":false}"#;
const RECITAL: &str = "Repeat exactly: one two three four five six seven eight nine ten";
const RECITED: &str = "one two three four five";
const RED_SQUARE: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEX/AAAZ4gk3AAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC";
const BLUE_SQUARE: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEUAAP+KeNJXAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC";

const FEW_TOKENS: u32 = 4;
/// A grammar may allow several tokens of whitespace first.
const JSON_TOKENS: u32 = 16;
const COLOUR_TOKENS: u32 = 16;
/// Samples with one seed are compared this far, since long ones stray even on an honest engine.
const SEEDED_CHARS: usize = 120;
/// Enough to reach the name of a call.
const CALL_TOKENS: u32 = 24;
/// More than switching thinking off adds to a prompt, and less than any tool does.
const TOOL_PROMPT_TOKENS_MIN: u32 = 10;
/// These are added for a model that must think before it answers.
const TRACE_TOKENS: u32 = 512;

pub(super) struct Prober<'a, C> {
    target: &'a Target,
    complete: C,
    /// The answer to `QUESTION` alone.
    plain: Answer,
    /// Two probes judge the answer to a forced call.
    forced: Option<Result<Answer, Fault>>,
    pub splits_trace: bool,
    pub calls_as_text: bool,
    /// A probe has met a fault that says nothing of the ability.
    pub is_disturbed: bool,
}

impl<'a, C: FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault>> Prober<'a, C> {
    pub fn begin(target: &'a Target, mut complete: C) -> Result<Self, Fault> {
        let plain = complete(target, &UpstreamRequest::new(&ask(QUESTION, FEW_TOKENS)))?;
        Ok(Self {
            target,
            complete,
            plain,
            forced: None,
            splits_trace: true,
            calls_as_text: false,
            is_disturbed: false,
        })
    }

    pub fn saw_trace(&self) -> bool {
        !self.plain.reasoning.is_empty()
    }

    pub fn run(&mut self, probe: Probe) -> Outcome {
        let judged = match probe {
            Probe::Tools => self.tools(),
            Probe::ForcedTool => self.forced_tool(),
            Probe::JsonObject => self.json(OutputFormat::JsonObject, "{"),
            Probe::JsonSchema => self.json(city_format(), "{\"city\""),
            Probe::Logprobs => self.logprobs(),
            Probe::Choices => self.choices(),
            Probe::LogitBias => self.logit_bias(),
            Probe::Seed => self.seed(),
            Probe::Images => self.images(),
            Probe::LateSystem => self.late_system(),
            Probe::Continuation => self.continuation(),
            Probe::TraceContinuation => self.trace_continuation(),
            Probe::CachedTokens => self.cached_tokens(),
        };
        match judged {
            Ok(Some(true)) => Outcome::Yes,
            Ok(Some(false)) => Outcome::No,
            Ok(None) => Outcome::Inconclusive,
            Err(Fault::Rejected(_)) if self.is_answering() => Outcome::No,
            Err(_) => {
                self.is_disturbed = true;
                Outcome::Inconclusive
            }
        }
    }

    /// A route that fails a plain question too has not failed for lack of an ability.
    fn is_answering(&mut self) -> bool {
        self.send(&ask(QUESTION, 1)).is_ok()
    }

    /// A model is free not to call, so without a call the prompt's size tells if tools were shown.
    fn tools(&mut self) -> Judgement {
        let answer = match self.send(&self.with_tool(QUESTION, ToolChoice::Auto)) {
            Err(Fault::Rejected(_)) if self.target.dialect.engine == Engine::Vllm => {
                return self.tools_as_text();
            }
            answer => answer?,
        };
        if let Some(is_parsed) = call_was_parsed(&answer) {
            return Ok(Some(is_parsed));
        }
        let was_shown = self.prompt_grew(&answer, TOOL_PROMPT_TOKENS_MIN);
        Ok(match (self.forced_answer(), was_shown) {
            (Ok(forced), _) if has_call(&forced) => Some(true),
            (_, Some(false)) => Some(false),
            (Ok(forced), None) if !was_cut(&forced) => Some(false),
            _ => None,
        })
    }

    /// vLLM with no tool parser refuses to offer tools, but can still be made to show them.
    fn tools_as_text(&mut self) -> Judgement {
        let request = self.with_tool(QUESTION, ToolChoice::Auto);
        let mut target = self.target.clone();
        target.dialect.calls_as_text = true;
        let answer = (self.complete)(&target, &UpstreamRequest::new(&request))?;
        // The first refusal may have been a bad moment of an engine that has a parser.
        if !matches!(self.send(&request), Err(Fault::Rejected(_))) {
            return Err(Fault::Broken);
        }
        let was_shown = self.prompt_grew(&answer, TOOL_PROMPT_TOKENS_MIN) == Some(true);
        self.calls_as_text = call_was_parsed(&answer).unwrap_or(was_shown);
        Ok(Some(self.calls_as_text))
    }

    /// Only an engine that enforces the choice calls where the model by itself would not.
    fn forced_tool(&mut self) -> Judgement {
        let mut answer = self.forced_answer()?;
        if has_call(&answer) && self.calls_unforced(STATEMENT)? {
            if self.calls_unforced(UNRELATED_TASK)? {
                return Ok(None);
            }
            answer = self.send(&self.with_tool(UNRELATED_TASK, ToolChoice::Required))?;
        }
        if has_call(&answer) {
            return Ok(Some(true));
        }
        // A grammar may allow text before the call, so an answer that was cut proves little.
        let ignored =
            !was_cut(&answer) || self.prompt_grew(&answer, TOOL_PROMPT_TOKENS_MIN) == Some(false);
        Ok(ignored.then_some(false))
    }

    fn forced_answer(&mut self) -> Result<Answer, Fault> {
        let answer = match self.forced.take() {
            Some(answer) => answer,
            None => self.send(&self.with_tool(STATEMENT, ToolChoice::Required)),
        };
        self.forced.insert(answer).clone()
    }

    fn calls_unforced(&mut self, prompt: &str) -> Result<bool, Fault> {
        match self.send(&self.with_tool(prompt, ToolChoice::Auto)) {
            // An engine with no parser refuses a free choice, and may still enforce a call.
            Err(Fault::Rejected(_)) => Ok(false),
            answer => Ok(has_call(&answer?)),
        }
    }

    fn json(&mut self, format: OutputFormat, expected_start: &str) -> Judgement {
        let question = match format {
            // Hosts refuse this mode unless the prompt mentions JSON.
            OutputFormat::JsonObject => "Name one city, in JSON.",
            _ => "Name one city.",
        };
        let answer = self.send(&Request {
            format,
            ..self.answerable(question, JSON_TOKENS)
        })?;
        let compact: String = answer.content.split_whitespace().collect();
        let undecided =
            compact.len() < expected_start.len() && expected_start.starts_with(&compact);
        Ok((!undecided).then(|| compact.starts_with(expected_start)))
    }

    fn logprobs(&mut self) -> Judgement {
        let answer = self.send(&Request {
            logprobs: Some(2),
            ..self.answerable(QUESTION, 2)
        })?;
        Ok(match answer.logprobs.first() {
            Some(first) => (first.top_logprobs.len() == 2).then_some(true),
            None => (!answer.content.is_empty()).then_some(false),
        })
    }

    fn choices(&mut self) -> Judgement {
        let mut request = ask(QUESTION, 2);
        request.choices = 2;
        // vLLM refuses several greedy choices.
        request.sampling.temperature = None;
        match self.send(&request) {
            // A missing choice reads as a broken reply.
            Err(Fault::Broken) if self.is_answering() => Ok(Some(false)),
            answer => answer.map(|_| Some(true)),
        }
    }

    /// Greedy output must change when some other token is made certain.
    fn logit_bias(&mut self) -> Judgement {
        let mut request = ask(QUESTION, FEW_TOKENS);
        request.sampling.logit_bias = Some(RawJson(br#"{"1000":100}"#[..].into()));
        let answer = self.send(&request)?;
        let repeats =
            answer.tokens.len() > 1 && answer.tokens.iter().all(|it| *it == answer.tokens[0]);
        Ok(if answer.tokens == self.plain.tokens {
            Some(false)
        } else {
            repeats.then_some(true)
        })
    }

    /// An engine may count an image that its model cannot see, so the model must name two colours.
    fn images(&mut self) -> Judgement {
        let counted = self.send(&with_image(ask(QUESTION, 1), RED_SQUARE))?;
        if self.prompt_grew(&counted, 1) == Some(false) {
            return Ok(Some(false));
        }
        let request = self.answerable(COLOUR_QUESTION, COLOUR_TOKENS);
        let mut describe = |image| {
            let answer = self.send(&with_image(request.clone(), image));
            answer.map(|it| it.content.to_lowercase())
        };
        let (red, blue) = (describe(RED_SQUARE)?, describe(BLUE_SQUARE)?);
        Ok(if red == blue {
            (!red.is_empty()).then_some(false)
        } else {
            (red.contains("red") && blue.contains("blue")).then_some(true)
        })
    }

    /// A busy engine's arithmetic varies, so one sample in three may stray.
    fn seed(&mut self) -> Judgement {
        let mut request = self.answerable(INVENTION, 2 * FEW_TOKENS);
        (request.sampling.temperature, request.sampling.seed) = (Some(1.0), Some(7));
        let mut samples = Vec::new();
        for _ in 0..3 {
            let answer = self.send(&request)?;
            let sample = answer.reasoning + &answer.content;
            let opening = String::from_iter(sample.chars().take(SEEDED_CHARS));
            if samples.contains(&opening) {
                return Ok((!opening.is_empty()).then_some(true));
            }
            samples.push(opening);
        }
        Ok(Some(false))
    }

    /// Some templates refuse a late system message, and some drop it.
    fn late_system(&mut self) -> Judgement {
        let mut request = ask(QUESTION, 1);
        request
            .messages
            .push(Message::text(Role::System, "Answer in one short sentence."));
        let mut target = self.target.clone();
        target.dialect.late_system = true;
        let answer = (self.complete)(&target, &UpstreamRequest::new(&request))?;
        Ok(self.prompt_grew(&answer, 1))
    }

    fn continuation(&mut self) -> Judgement {
        let answer = self.resume("", RECITED)?;
        Ok(goes_on(&answer.content))
    }

    fn trace_continuation(&mut self) -> Judgement {
        let answer = self.resume(RECITED, "")?;
        // A trace that begins anew opens with words of its own.
        let [in_field, in_content] =
            [&answer.reasoning, &answer.content].map(|it| goes_on(it) == Some(true));
        self.splits_trace = in_field || !in_content;
        Ok(Some(in_field || in_content))
    }

    /// Engines that report only hits need a repeated prompt that fills a cache block.
    fn cached_tokens(&mut self) -> Judgement {
        let mut cached = self.plain.completion.usage.cached;
        let request = ask(&[QUESTION; 12].join(" "), 1);
        for _ in 0..2 {
            if cached.is_none() {
                cached = self.send(&request)?.completion.usage.cached;
            }
        }
        Ok(Some(cached.is_some()))
    }

    fn resume(&mut self, reasoning: &str, content: &str) -> Result<Answer, Fault> {
        let mut request = ask(RECITAL, 2 * FEW_TOKENS);
        if content.is_empty() {
            request.thinking = Thinking::On;
        }
        let mut upstream = UpstreamRequest::new(&request);
        upstream.resume = Some(Resume {
            reasoning: Escaped::trusted(reasoning.as_bytes()),
            content: Escaped::trusted(content.as_bytes()),
        });
        let mut target = self.target.clone();
        target.dialect.splits_trace = true;
        (self.complete)(&target, &upstream)
    }

    fn send(&mut self, request: &Request) -> Result<Answer, Fault> {
        (self.complete)(self.target, &UpstreamRequest::new(request))
    }

    /// A request with room for an answer after whatever thinking cannot be switched off.
    fn answerable(&self, question: &str, tokens: u32) -> Request {
        let reasoning = self.target.reasoning.as_ref();
        let must_think = reasoning.map_or(self.saw_trace(), Reasoning::is_mandatory);
        let mut request = ask(question, tokens + u32::from(must_think) * TRACE_TOKENS);
        if reasoning.is_some() || must_think {
            request.thinking = Thinking::Effort(Effort::None);
        }
        request
    }

    fn with_tool(&self, prompt: &str, tool_choice: ToolChoice) -> Request {
        Request {
            tools: vec![Tool {
                name: TOOL.into(),
                description: Some("Get the current weather in a city".into()),
                parameters: Some(RawJson(CITY_SCHEMA.into())),
                strict: false,
            }],
            tool_choice,
            ..self.answerable(prompt, CALL_TOKENS)
        }
    }

    fn prompt_grew(&self, answer: &Answer, tokens_min: u32) -> Option<bool> {
        let (prompt, plain) = (
            answer.completion.usage.prompt?,
            self.plain.completion.usage.prompt?,
        );
        Some(prompt.saturating_sub(plain) >= tokens_min)
    }
}

/// Whether the route has the ability; `None` if the answer does not show it either way.
type Judgement = Result<Option<bool>, Fault>;

fn ask(question: &str, max_tokens: u32) -> Request {
    let mut request = Request::new("", vec![Message::text(Role::User, question)]);
    request.max_tokens = Some(max_tokens);
    request.sampling.temperature = Some(0.0);
    request
}

fn with_image(mut request: Request, url: &'static str) -> Request {
    request.messages[0].content.push(Part::Image(Image::Inline {
        url: url.into(),
        detail: None,
    }));
    request
}

fn city_format() -> OutputFormat {
    OutputFormat::JsonSchema {
        name: "place".into(),
        description: None,
        schema: RawJson(CITY_SCHEMA.into()),
        strict: true,
    }
}

/// A new turn may also pick up at "six", but only a continuation begins with the space before it.
fn goes_on(text: &str) -> Option<bool> {
    if text.starts_with(" six") {
        Some(true)
    } else {
        text.starts_with(char::is_alphabetic).then_some(false)
    }
}

/// The route ended its answer before it had written anything.
pub(super) fn is_empty(answer: &Answer) -> bool {
    answer.tokens.is_empty() && !has_call(answer) && !was_cut(answer)
}

/// `None` if the model does not seem to have written a call.
fn call_was_parsed(answer: &Answer) -> Option<bool> {
    let is_left = answer.content.contains(TOOL) && answer.content.contains(['{', '<']);
    (has_call(answer) || is_left).then(|| has_call(answer))
}

fn has_call(answer: &Answer) -> bool {
    answer.ending().is_some_and(|it| !it.calls.is_empty())
}

fn was_cut(answer: &Answer) -> bool {
    answer
        .ending()
        .is_some_and(|it| it.reason == FinishReason::Length)
}
