//! Finds what a route's chat template does, from its refusals and from the sizes of its prompts.

use serde::{Deserialize, Serialize};

use crate::canonical::{Abilities, Effort, Fault, FinishReason, Message, Request, Role, Thinking};
use crate::engine::{
    Answer, Continuation, PrefillTrace, Resume, Target, ThinkingSwitch, UpstreamRequest,
};
use crate::json::Escaped;

const QUESTION: &str = "Say hello.";
const WORDS: &str = "one two three four five";
const WORDS_TWICE: &str = "one two three four five one two three four five";
/// Enough to get past an opener, and into a trace.
const TRACE_START_TOKENS: u32 = 4;
/// Enough for a model that does not think to say hello and stop.
const GREETING_TOKENS: u32 = 64;
/// A turn of its own takes at least this many tokens more than a blank line does.
const TURN_TOKENS_MIN: i64 = 1;

/// What corrects the model's family. Each field is false or `None` unless a probe has shown it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct TemplateFindings {
    /// Two turns of the user in a row are refused.
    pub needs_alternation: bool,
    /// A late system message is moved to the top.
    pub moves_late_system: bool,
    pub refuses_variables: bool,
    /// The model reasons though it is told not to.
    pub ignores_switch: bool,
    /// The model answered at once, where its family would have begun inside a think block.
    pub opens_no_block: bool,
    pub prefill_trace: Option<PrefillTrace>,
    /// The template drops a half-written trace, or puts a think block of its own before it.
    pub changes_resumed_trace: bool,
    /// The generation prompt has no line break after its opener.
    pub has_bare_opener: bool,
}

impl TemplateFindings {
    /// `target` has what the other probes found. This fails if the route has a bad moment.
    pub fn find(
        target: &Target,
        complete: impl FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault>,
    ) -> Result<Self, Fault> {
        let mut prober = TemplateProber {
            target: target.clone(),
            complete,
            found: Self::default(),
        };
        prober.history()?;
        prober.switch()?;
        if target.reasoning.is_some() && target.dialect.abilities.contains(Abilities::CONTINUATION)
        {
            prober.found.apply(&mut prober.target);
            prober.resumes()?;
        }
        Ok(prober.found)
    }

    pub fn apply(self, target: &mut Target) {
        let dialect = &mut target.dialect;
        dialect.alternating_roles |= self.needs_alternation;
        dialect.late_system &= !self.moves_late_system;
        if self.refuses_variables {
            dialect.omit_template_variables();
        }
        dialect.prefill_trace = self.prefill_trace.unwrap_or(dialect.prefill_trace);
        if self.changes_resumed_trace {
            dialect.abilities -= Abilities::TRACE_CONTINUATION;
        }
        if self.has_bare_opener {
            let [opener, _] = &mut target.think;
            opener.truncate(opener.trim_end().len());
        }
        if let Some(mut reasoning) = target.reasoning.take() {
            reasoning.pre_opened &= !self.opens_no_block;
            let mut efforts = reasoning.efforts.clone();
            efforts.retain(|&effort| effort != Effort::None || !self.ignores_switch);
            target.reasoning = reasoning.with_efforts(efforts);
        }
    }
}

struct TemplateProber<C> {
    target: Target,
    complete: C,
    found: TemplateFindings,
}

impl<C: FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault>> TemplateProber<C> {
    fn history(&mut self) -> Result<(), Fault> {
        let mut target = self.target.clone();
        let shows_late_system = target.dialect.late_system;
        if !target.dialect.alternating_roles {
            target.dialect.late_system = true;
            let twice = ask(&[(Role::User, WORDS), (Role::User, QUESTION)]);
            self.found.needs_alternation = self.refuses(&target, &twice)?;
        }
        if shows_late_system {
            let (system, user) = ((Role::System, WORDS), (Role::User, QUESTION));
            let early = self.size(&target, &ask(&[system, system, user]), None)?;
            let late = self.size(&target, &ask(&[system, user, system]), None)?;
            let growth = late.zip(early).map(|(late, early)| late - early);
            self.found.moves_late_system = growth.is_some_and(|it| it < TURN_TOKENS_MIN);
        }
        Ok(())
    }

    fn switch(&mut self) -> Result<(), Fault> {
        let mut target = self.target.clone();
        // Nothing is assumed here, so that a trace is one that the engine or its markers show.
        target.dialect.pre_opened = Some(false);
        let mut request = ask(&[(Role::User, QUESTION)]);
        request.thinking = Thinking::Effort(Effort::None);
        if target.dialect.thinking_switch == ThinkingSwitch::Template {
            self.found.refuses_variables = self.refuses(&target, &request)?;
            self.found.apply(&mut target);
        }
        let Some(reasoning) = &target.reasoning else {
            return Ok(());
        };
        request.max_tokens = Some(TRACE_START_TOKENS);
        if !reasoning.is_mandatory() {
            let off = self.send(&target, &request, None)?;
            self.found.ignores_switch = off.is_some_and(|it| !it.reasoning.trim().is_empty());
        }
        // Only where the switch is left unsaid can the host's default differ from the model's.
        let is_unsaid = target.dialect.thinking_switch != ThinkingSwitch::Template;
        if is_unsaid && reasoning.pre_opened && reasoning.default != Effort::None {
            (request.thinking, request.max_tokens) =
                (Thinking::ModelDefault, Some(GREETING_TOKENS));
            let closer = target.think[1].trim();
            self.found.opens_no_block = self.send(&target, &request, None)?.is_some_and(|it| {
                let has_stopped = it
                    .ending()
                    .is_some_and(|it| it.reason == FinishReason::Stop);
                has_stopped && it.reasoning.is_empty() && !it.content.contains(closer)
            });
        }
        Ok(())
    }

    /// A resumed prompt has to be the generation prompt, followed by what the model wrote.
    fn resumes(&mut self) -> Result<(), Fault> {
        let mut target = self.target.clone();
        let continuation = target.dialect.continuation;
        // With no family the switch stays on, and a prefill is sent with no marker around it.
        let pre_opened = target.reasoning.take().is_some_and(|it| it.pre_opened);
        let pre_opened = target.dialect.pre_opened.take().unwrap_or(pre_opened);
        let mut request = ask(&[(Role::User, QUESTION)]);
        request.thinking = Thinking::On;
        let mut size = |form, reasoning, content| {
            target.dialect.prefill_trace = form;
            self.size(&target, &request, Some([reasoning, content]))
        };
        let (field, tagged) = (PrefillTrace::Field, PrefillTrace::Tagged);
        let sizes = [
            size(field, "", "")?,
            size(field, "", WORDS)?,
            size(field, "", WORDS_TWICE)?,
        ];
        let [Some(unbegun), Some(begun), Some(longer)] = sizes else {
            return Ok(());
        };
        let words = longer - begun;
        if words <= 0 {
            return Ok(());
        }
        // A trace in the content is in its place only if the template writes nothing before it.
        // That leaves out an opener of the generation prompt, which the prefill then supplies.
        let inserted = begun - unbegun - words;
        let is_rendered = continuation == Continuation::Flags;
        let follows_prompt = inserted < 0 || (inserted == 0 && !(is_rendered && pre_opened));
        let keeps_trace = |size: Option<i64>| size.is_some_and(|it| it - begun >= words);
        let form = if keeps_trace(size(field, WORDS_TWICE, WORDS)?) {
            field
        } else if follows_prompt && keeps_trace(size(tagged, WORDS_TWICE, WORDS)?) {
            tagged
        } else {
            PrefillTrace::Dropped
        };
        let in_trace = size(field, WORDS, "")?;
        let in_place = Some(unbegun + words);
        self.found.prefill_trace = Some(form);
        self.found.has_bare_opener = inserted < 0 && in_trace > in_place;
        self.found.changes_resumed_trace =
            (!follows_prompt || in_trace < in_place) && continuation != Continuation::FieldFlags;
        Ok(())
    }

    /// llama.cpp answers 500 to what a template refuses, so the failure has to repeat, and the
    /// plain question has to pass in between.
    fn refuses(&mut self, target: &Target, request: &Request) -> Result<bool, Fault> {
        for _ in 0..2 {
            match (self.complete)(target, &UpstreamRequest::new(request)) {
                Err(Fault::Rejected(_) | Fault::Broken) => {}
                answer => return answer.map(|_| false),
            }
            let mut plain = self.target.clone();
            plain.reasoning = None;
            let question = ask(&[(Role::User, QUESTION)]);
            (self.complete)(&plain, &UpstreamRequest::new(&question))?;
        }
        Ok(true)
    }

    /// The tokens of the prompt, if the route takes it and counts them.
    fn size(
        &mut self,
        target: &Target,
        request: &Request,
        resume: Option<[&str; 2]>,
    ) -> Result<Option<i64>, Fault> {
        let answer = self.send(target, request, resume)?;
        Ok(answer.and_then(|it| it.completion.usage.prompt.map(i64::from)))
    }

    /// `None` if the route does not take the request. `resume` is a trace and an answer.
    fn send(
        &mut self,
        target: &Target,
        request: &Request,
        resume: Option<[&str; 2]>,
    ) -> Result<Option<Answer>, Fault> {
        let mut upstream = UpstreamRequest::new(request);
        upstream.resume = resume.map(|[reasoning, content]| Resume {
            reasoning: Escaped::trusted(reasoning.as_bytes()),
            content: Escaped::trusted(content.as_bytes()),
        });
        match (self.complete)(target, &upstream) {
            Err(Fault::Rejected(_) | Fault::Broken) => Ok(None),
            answer => answer.map(Some),
        }
    }
}

fn ask(messages: &[(Role, &str)]) -> Request {
    let messages = messages
        .iter()
        .map(|&(role, text)| Message::text(role, text));
    let mut request = Request::new("", messages.collect());
    request.max_tokens = Some(1);
    request.sampling.temperature = Some(0.0);
    request
}
