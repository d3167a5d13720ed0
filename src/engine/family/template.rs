//! Reads a model's family from its chat template, by rendering small conversations.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::row::{BUILT_IN, Family};
use crate::canonical::{Effort, Message, Request, Role, Thinking, Tool, ToolCall};
use crate::engine::dialect::{CallIdForm, PrefillTrace};
use crate::engine::reasoning::{EffortVariables, Reasoning, template_switches};
use crate::engine::upstream::Target;
use crate::repair::{CallMarkup, THINK_MARKERS};
use crate::tokens::Template;

/// No template holds these texts, so each shows where a part of a message ends up.
const QUESTION: &str = "\u{e000}question";
const TRACE: &str = "\u{e000}trace";
const ANSWER: &str = "\u{e000}answer";
const REMINDER: &str = "\u{e000}reminder";

const SHORT_ID: &str = "a1b2c3d4e";
const LONG_ID: &str = "call_a1b2c3d4e5f6a1b2c3d4e5f6";

/// What a chat template shows of its model.
#[derive(Clone, Debug, PartialEq)]
pub struct TemplateFamily(Box<Family>);

impl TemplateFamily {
    /// Reads a JSON object that holds a `chat_template` and its `*_token`s.
    pub fn in_config(json: &str) -> Option<Self> {
        let config: Map<_, _> = serde_json::from_str(json).ok()?;
        let template = Template::new(config.get("chat_template")?, &config).ok()?;
        Some(Self::read(&template))
    }

    pub fn read(template: &Template) -> Self {
        let renderer = Renderer(template);
        let mut family = renderer.efforts();
        let reasoning = family.reasoning();
        let on = template_switches(reasoning.as_ref(), Thinking::On);
        let prompt = renderer.prompt(&on).unwrap_or_default();

        let mut traced = Message::text(Role::Assistant, ANSWER);
        traced.reasoning = Some(TRACE.into());
        let turn = renderer.turn(traced, &on).unwrap_or_default();
        family.think = think_texts(&turn);
        family.ends.extend(end_marker(&turn));

        let own = family.think.iter().map(|it| it.each_ref().map(|it| &**it));
        let opens = |[opener, _]: &[&str; 2]| prompt.trim_end().ends_with(opener.trim());
        let opened = own.chain(THINK_MARKERS).find(opens);
        family.prefill_trace = match opened {
            _ if family.think.is_some() => Some(PrefillTrace::Field),
            Some(markers) => Some(renderer.tagged_trace(&prompt, markers, &on)),
            None => None,
        };
        family.pre_opened = Some(opened.is_some());
        if opened.is_some() {
            family.efforts.get_or_insert(vec![Effort::High]);
        }
        family.calls = CallMarkup::of_template(template.source());
        renderer.read_history_rules(&mut family);
        Self(Box::new(family))
    }

    /// A default that is known stands, since copies of a template differ in it, and a model must
    /// reason alike on all its routes.
    pub fn apply(&self, target: &mut Target) {
        let known = target.reasoning.as_ref().map(|it| it.default);
        self.0.apply(target);
        if let (Some(reasoning), Some(default)) = (&mut target.reasoning, known)
            && reasoning.efforts.contains(&default)
        {
            reasoning.default = default;
        }
    }
}

type Switches<'a> = [(&'a str, Value)];

/// Each method gives `None` for a conversation that the template refuses.
struct Renderer<'a>(&'a Template);

impl Renderer<'_> {
    fn prompt(&self, switches: &Switches<'_>) -> Option<String> {
        let request = Request::new("", vec![user()]);
        self.0.render_unchanged(&request, switches, true).ok()
    }

    /// The question and this reply, with no generation prompt after them.
    fn turn(&self, reply: Message, switches: &Switches<'_>) -> Option<String> {
        let request = Request::new("", vec![user(), reply]);
        self.0.render_unchanged(&request, switches, false).ok()
    }

    fn history(&self, messages: &[&[Message]]) -> Option<String> {
        let mut request = Request::new("", messages.concat());
        request.tools.push(Tool {
            name: "f".into(),
            description: None,
            parameters: None,
            strict: false,
        });
        self.0.render_unchanged(&request, &[], true).ok()
    }

    /// A family that has only its efforts and their variables.
    fn efforts(&self) -> Family {
        // A template with variables of its own is known by the row that names them.
        let mut rows = BUILT_IN.iter().filter_map(Family::reasoning);
        let (efforts, default, variables) = match rows.find(|it| self.needs_variables_of(it)) {
            Some(known) => (known.efforts, Some(known.default), known.variables),
            None => self.usual_efforts(),
        };
        let reasons = !efforts.is_empty();
        Family {
            efforts: reasons.then_some(efforts),
            default_effort: default,
            variables: reasons.then_some(variables),
            ..Family::default()
        }
    }

    fn needs_variables_of(&self, reasoning: &Reasoning) -> bool {
        let tells_efforts_apart = |reasoning: &Reasoning| {
            let switches = |&effort| template_switches(Some(reasoning), Thinking::Effort(effort));
            let prompts = reasoning.efforts.iter().map(switches);
            let prompts: HashSet<_> = prompts.filter_map(|it| self.prompt(&it)).collect();
            prompts.len() == reasoning.efforts.len()
        };
        let mut names = reasoning.variables.values().flat_map(|it| it.keys());
        let without = Reasoning {
            variables: EffortVariables::new(),
            ..reasoning.clone()
        };
        names.any(|name| name != "reasoning_effort" && self.0.source().contains(name))
            && tells_efforts_apart(reasoning)
            && !tells_efforts_apart(&without)
    }

    /// The efforts that `enable_thinking`, `thinking` and `reasoning_effort` choose between.
    fn usual_efforts(&self) -> (Vec<Effort>, Option<Effort>, EffortVariables) {
        let prompt = |on: bool, level: Option<&str>| {
            let mut switches = vec![("enable_thinking", on.into()), ("thinking", on.into())];
            switches.extend(level.map(|level| ("reasoning_effort", level.into())));
            self.prompt(&switches)
        };
        let at = |level: Effort| prompt(true, Some(level.as_str()));
        let (on, off) = (prompt(true, None), prompt(false, None));
        let mut efforts = levels(at, on.as_deref(), prompt(true, Some("unheard-of")));
        if off.is_some() && efforts.iter().all(|&level| at(level) != off) {
            efforts.push(Effort::None);
        }
        if efforts.len() < 2 {
            return Default::default();
        }
        let mut variables = EffortVariables::new();
        if let ([level, Effort::None], true) = (&efforts[..], on == off) {
            let named = [("reasoning_effort".to_owned(), level.as_str().into())];
            variables.insert(*level, named.into_iter().collect());
        }
        let unasked = self.prompt(&[]);
        let default = efforts.iter().copied().find(|&effort| match effort {
            Effort::None => unasked == off,
            level => unasked == at(level),
        });
        (efforts, default, variables)
    }

    /// Whether a trace that is written into the content follows the generation prompt unchanged.
    fn tagged_trace(&self, prompt: &str, markers: [&str; 2], on: &Switches<'_>) -> PrefillTrace {
        let [_, closer] = markers;
        let opened = prompt.rfind(markers[0].trim()).unwrap_or_default();
        let written = format!("{TRACE}{closer}{ANSWER}");
        let content = format!("{}{written}", &prompt[opened..]);
        let turn = self.turn(Message::text(Role::Assistant, &*content), on);
        match turn.is_some_and(|it| it.starts_with(&format!("{prompt}{written}"))) {
            true => PrefillTrace::Tagged,
            false => PrefillTrace::Dropped,
        }
    }

    fn read_history_rules(&self, family: &mut Family) {
        let takes = |messages: &[&[Message]]| self.history(messages).is_some();
        let asked = &[user()];
        if !takes(&[asked]) {
            return;
        }
        let (short_loop, long_loop) = (&tool_loop(SHORT_ID), &tool_loop(LONG_ID));
        let takes_calls = takes(&[asked, short_loop]);
        let refuses_after_result = |next| takes_calls && !takes(&[asked, short_loop, next]);

        let reminder = &[Message::text(Role::System, REMINDER)];
        let with_reminder = self.history(&[asked, reminder]).unwrap_or_default();
        let after_question = with_reminder.split_once(QUESTION).unwrap_or_default().1;
        family.late_system =
            Some(after_question.contains(REMINDER) && !refuses_after_result(reminder));
        family.alternating_roles = Some(!takes(&[asked, asked]) || refuses_after_result(asked));
        if takes_calls && !takes(&[asked, long_loop]) {
            family.call_ids = Some(CallIdForm::Short);
        } else if self.0.source().contains("<|tool_call_begin|>") {
            family.call_ids = Some(CallIdForm::Indexed);
        }
    }
}

/// The levels that give different prompts. `unknown` is the prompt for a level that does not exist.
fn levels(
    at: impl Fn(Effort) -> Option<String>,
    default: Option<&str>,
    unknown: Option<String>,
) -> Vec<Effort> {
    use Effort::{High, Low, Max, Medium, Minimal, XHigh};
    if unknown.as_ref().is_some_and(|it| it.contains("unheard-of")) {
        // The template copies any level into the prompt, so it does not tell which exist.
        return vec![Low, Medium, High];
    }
    // Of the levels that give one prompt, the first here stands for all, unless the prompt names one.
    let mut levels = [High, Low, Medium, Max, XHigh, Minimal];
    let words = default.unwrap_or_default().to_lowercase();
    let is_named = |level: Effort| words.contains(&format!("effort: {}", level.as_str()));
    levels.sort_by_key(|&level| !is_named(level));
    let mut prompts = HashSet::new();
    let is_new = |&level: &Effort| at(level).is_some_and(|prompt| prompts.insert(prompt));
    levels.into_iter().filter(is_new).collect()
}

/// What stands before the trace of a rendered turn, and between the trace and the answer.
fn think_texts(turn: &str) -> Option<[String; 2]> {
    let (before, after) = turn.split_once(QUESTION)?.1.split_once(TRACE)?;
    let closer = after.split_once(ANSWER)?.0.trim_start();
    let bare = before.trim_end();
    let known = THINK_MARKERS.iter().map(|[opener, _]| opener.trim());
    let known = known.filter_map(|it| bare.strip_suffix(it)).next();
    let start = known.map(str::len).or_else(|| bare.rfind(['<', '[']))?;
    (!closer.is_empty()).then(|| [before[start..].to_owned(), closer.to_owned()])
}

/// The marker after the answer of a rendered turn, if there is just one.
fn end_marker(turn: &str) -> Option<String> {
    let end = turn.rsplit_once(ANSWER)?.1.trim();
    let is_one = end.starts_with(['<', '[']) && end.matches(['<', '[']).count() == 1;
    (is_one && !end.contains(char::is_whitespace)).then(|| end.to_owned())
}

fn user() -> Message {
    Message::text(Role::User, QUESTION)
}

fn tool_loop(id: &str) -> [Message; 2] {
    let mut turn = Message::new(Role::Assistant, []);
    turn.calls.push(ToolCall {
        id: id.into(),
        name: "f".into(),
        arguments: "{}".into(),
    });
    let mut result = Message::text(Role::Tool, "ok");
    (result.call_id, result.name) = (Some(id.into()), Some("f".into()));
    [turn, result]
}
