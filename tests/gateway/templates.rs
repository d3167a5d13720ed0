//! The table of families, what keln reads from a template, and the prompts that it brings about,
//! all held against the families' real chat templates.

use keln::api::{self, Api};
use keln::canonical::{Abilities, Effort, Ending, Fault, FinishReason, Request, Thinking};
use keln::engine::probe::TemplateFindings;
use keln::engine::{
    Answer, Engine, ModelFamily, Resume, Target, TemplateFamily, UpstreamRequest,
    template_switches, write_request,
};
use keln::json::Escaped;
use keln::tokens::Template;

use crate::support::{Value, json, tools};

/// Each model, with its template in the folder that `scripts/setup templates` fills.
const MODELS: [(&str, &str); 39] = [
    ("Qwen2.5-7B-Instruct", "qwen2_5"),
    ("Qwen3-32B", "qwen3"),
    ("Qwen3-4B-Instruct-2507", "qwen3_instruct_2507"),
    ("Qwen3-4B-Thinking-2507", "qwen3_thinking_2507"),
    ("Qwen3-Coder-30B-A3B-Instruct", "qwen3_coder"),
    ("Qwen3.5-27B", "qwen3_5_think"),
    ("Qwen3.6-27B", "qwen3_6"),
    ("Qwen3.8-27B", "qwen3_8"),
    ("DeepSeek-R1", "deepseekv3"),
    ("DeepSeek-V3.1", "deepseek-ai-DeepSeek-V3.1"),
    ("DeepSeek-V3.2", "deepseek-ai-DeepSeek-V3.2"),
    ("DeepSeek-V4-Flash", "deepseek-ai-DeepSeek-V4-Flash-0731"),
    ("DeepSeek-V4.1-Flash", "deepseekv4_1_flash"),
    ("Kimi-K2-Instruct", "Kimi-K2-Instruct"),
    ("Kimi-K2-Thinking", "Kimi-K2-Thinking"),
    ("Kimi-K3", "Kimi-K3"),
    ("GLM-4.5", "glm4moe"),
    ("GLM-4.7", "glm4_7"),
    ("GLM-5.1", "glm5_1"),
    ("GLM-5.2", "glm5_2"),
    ("GLM-5.3", "glm5_3"),
    ("MiniMax-M2", "MiniMax-M2"),
    ("MiniMax-M3", "MiniMax-M3"),
    ("gpt-oss-120b", "gptoss"),
    ("gemma-3-27b-it", "gemma3"),
    ("gemma-4-31B-it", "gemma4_v10"),
    ("Mistral-Nemo-Instruct-2407", "mistral_nemo"),
    (
        "Ministral-3-14B-Reasoning",
        "mistralai-Ministral-3-14B-Reasoning-2512",
    ),
    ("Mistral-Medium-3.5", "mistral_medium_3_5"),
    ("Mistral-Large-4", "mistral_large_4"),
    ("Llama-3.1-8B-Instruct", "llama3_1"),
    (
        "Llama-3.3-70B-Instruct",
        "meta-llama-Llama-3.3-70B-Instruct",
    ),
    ("NVIDIA-Nemotron-Nano-9B-v2", "NVIDIA-Nemotron-Nano-v2"),
    ("NVIDIA-Nemotron-3-Nano", "nemotron_3_nano"),
    ("NVIDIA-Nemotron-3-Super", "nemotron_3_super"),
    ("NVIDIA-Nemotron-3-Ultra", "nemotron_3_ultra"),
    ("Seed-OSS-36B-Instruct", "ByteDance-Seed-OSS"),
    ("Olmo-3-7B-Instruct", "olmo3_instruct"),
    ("Olmo-3-7B-Think", "olmo3_think"),
];

/// Gives each model's name and template to a check, which returns what is wrong.
#[track_caller]
fn check_each(check: impl Fn(&str, &Template) -> Vec<String>) {
    let folder = tools::setup("templates");
    let config = json!({"bos_token": "", "eos_token": "</s>"});
    let faults = MODELS.into_iter().flat_map(|(model, file)| {
        let text = std::fs::read_to_string(folder.join(format!("{file}.jinja"))).unwrap();
        let template = Template::new(&text.into(), config.as_object().unwrap()).expect(model);
        let faults = check(model, &template).into_iter();
        faults.map(move |fault| format!("{model}: {fault}\n"))
    });
    let faults = String::from_iter(faults);
    assert!(faults.is_empty(), "{faults}");
}

fn by_name(model: &str) -> Target {
    Target::new(model, Engine::Vllm.dialect())
}

fn by_template(model: &str, template: &Template) -> Target {
    let mut family = ModelFamily::find([model].into_iter(), &[]);
    family.template = Some(TemplateFamily::read(template));
    family.target(model, Engine::Vllm.dialect())
}

fn request(messages: &[Value], has_tools: bool) -> Request {
    let parameters = json!({"type": "object", "properties": {"path": {"type": "string", "description": "Where"}}});
    let function = json!({"name": "read", "description": "Reads", "parameters": parameters});
    let tools = has_tools.then(|| json!([{"type": "function", "function": function}]));
    let body = json!({"model": "m", "messages": messages, "tools": tools});
    api::decode(Api::Chat, body.to_string().into()).unwrap().0
}

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

/// The prompt that vLLM would make of what keln sends it.
fn prompt(template: &Template, target: &Target, upstream: &UpstreamRequest<'_>) -> Option<String> {
    let body: Value = serde_json::from_slice(&write_request(target, upstream).to_vec()).unwrap();
    let messages = body["messages"].as_array().unwrap();
    let variables = body["chat_template_kwargs"]
        .as_object()
        .into_iter()
        .flatten();
    let mut switches = Vec::from_iter(variables.map(|(name, it)| (name.as_str(), it.clone())));
    switches.extend(
        body.get("reasoning_effort")
            .map(|it| ("reasoning_effort", it.clone())),
    );
    let continues = body["continue_final_message"] == true;
    let received = request(messages, body.get("tools").is_some());
    let mut prompt = template
        .render_unchanged(&received, &switches, !continues)
        .ok()?;
    if continues {
        let text = messages.last()?["content"].as_str()?;
        let last_word = text.rsplit([' ', '>', '\n']).next()?;
        prompt.truncate(prompt.rfind(last_word)? + last_word.len());
    }
    Some(prompt)
}

#[test]
fn the_table_says_what_the_templates_do() {
    check_each(|model, template| {
        let [known, read] = [by_name(model), by_template(model, template)];
        let describe = |target: &Target| {
            let reasons = target.reasoning.is_some();
            let think = reasons.then(|| target.think.each_ref().map(|it| it.trim_start()));
            let trace = reasons.then_some(target.dialect.prefill_trace);
            let (markers, call_ids) = (&target.markers, target.dialect.call_ids);
            let how = (
                think,
                trace,
                markers.all_think().next(),
                markers.calls,
                call_ids,
            );
            format!("{:?} {how:?}", target.reasoning)
        };
        let mut faults = Vec::new();
        if describe(&known) != describe(&read) {
            faults.push(format!("\n  {}\n  {}", describe(&known), describe(&read)));
        }
        // A family's row has to suit the strictest of its templates.
        let [known, read] = [known, read].map(|it| it.dialect.turn_rules());
        if (known.late_system && !read.late_system)
            || (read.alternating_roles && !known.alternating_roles)
        {
            faults.push(format!("{known:?}, but {read:?}"));
        }
        faults
    });
}

#[test]
fn each_effort_gives_its_own_prompt_whatever_the_model_is_called() {
    check_each(|model, template| {
        let known = by_name(model).reasoning;
        let Some(efforts) = known.map(|it| it.efforts).filter(|it| it.len() > 1) else {
            return Vec::new();
        };
        let count = |target: Target| {
            let mut question = request(&[said("user", "Hi")], false);
            let prompts = Effort::ALL.map(|effort| {
                question.thinking = Thinking::Effort(effort);
                prompt(template, &target, &UpstreamRequest::new(&question))
            });
            let prompts: Option<std::collections::HashSet<_>> = prompts.into_iter().collect();
            prompts.map(|it| it.len())
        };
        let counts = [by_name(model), by_template("alias", template)].map(count);
        let is_right = counts == [Some(efforts.len()); 2];
        Vec::from_iter((!is_right).then(|| format!("{counts:?} prompts for {efforts:?}")))
    });
}

/// The turns of an agent that begins with two messages of the user, and reminds the model of things.
fn agent_turns() -> Vec<Vec<Value>> {
    let call = |id: &str| {
        let call = json!({"id": id, "function": {"name": "read", "arguments": r#"{"path":"a"}"#}});
        let turn = json!({"role": "assistant", "reasoning": "I look.", "tool_calls": [call]});
        [
            turn,
            json!({"role": "tool", "tool_call_id": id, "content": "Text."}),
        ]
    };
    let opening = ["system", "user", "user", "system"].map(|role| said(role, "Opening."));
    let mut turns = vec![opening.to_vec()];
    for id in ["call_0123456789ab", "call_ba9876543210"] {
        let reminder = said("system", &format!("Reminder {}.", turns.len()));
        turns.push([&turns[turns.len() - 1][..], &call(id), &[reminder]].concat());
    }
    turns
}

#[test]
fn each_prompt_of_an_agent_extends_the_last() {
    check_each(|model, template| {
        // These templates have no tool loop, or move the tools and the system message as it grows.
        if ["gemma-3", "Mistral-Nemo"]
            .iter()
            .any(|it| model.starts_with(it))
        {
            return Vec::new();
        }
        let mut faults = Vec::new();
        for target in [by_name(model), by_template("alias", template)] {
            let render = |messages: &Vec<Value>| {
                prompt(
                    template,
                    &target,
                    &UpstreamRequest::new(&request(messages, true)),
                )
            };
            let prompts: Option<Vec<_>> = agent_turns().iter().map(render).collect();
            let extends = |pair: &[String]| {
                let end = pair[0].rfind("Reminder").or(pair[0].rfind("Opening"));
                pair[1].starts_with(&pair[0][..end.unwrap() + "Opening".len()])
            };
            let is_whole = |last: &str| {
                let at = |text| last.rfind(text);
                last.matches("Opening.").count() == 4 && at("Text.") < at("Reminder 2.")
            };
            if !(prompts.as_ref()).is_some_and(|it| it.windows(2).all(extends) && is_whole(&it[2]))
            {
                faults.push(format!("as {}: {prompts:?}", target.model));
            }
        }
        faults
    });
}

#[test]
fn every_template_takes_the_orders_that_openai_takes() {
    let interrupted = [&agent_turns()[1][..6], &[said("user", "Stop.")]].concat();
    let greeted = [
        ("system", "A."),
        ("assistant", "B."),
        ("user", "C."),
        ("user", "D."),
    ];
    let greeted = greeted.map(|(role, text)| said(role, text));
    check_each(|model, template| {
        let takes = |target: &Target, messages: &[Value], has_tools| {
            let request = request(messages, has_tools);
            let last = messages[messages.len() - 1]["content"].as_str().unwrap();
            let shown = prompt(template, target, &UpstreamRequest::new(&request));
            let switches = template_switches(target.reasoning.as_ref(), request.thinking);
            // The gateway's own count must not be refused either. It leaves call ids as they are.
            let is_counted = has_tools || template.render(&request, &switches).is_ok();
            shown.is_some_and(|it| it.contains(last)) && is_counted
        };
        let refuses = |target: &Target| {
            let has_loop = !model.starts_with("gemma-3");
            !takes(target, &greeted, false) || (has_loop && !takes(target, &interrupted, true))
        };
        let targets = [by_name(model), by_template("alias", template)];
        let refusing = targets.into_iter().filter(refuses);
        refusing
            .map(|it| format!("refused as {}", it.model))
            .collect()
    });
}

/// A tag, a run of line breaks and a word are one token each.
fn tokens(prompt: &str) -> u32 {
    let spaced = prompt.replace("\n\n", "\n").replace('\n', " \\n ");
    let spaced = spaced
        .replace('<', " <")
        .replace('>', "> ")
        .replace(']', "] ");
    spaced.split_whitespace().count() as u32
}

fn probed(template: &Template, mut target: Target) -> Target {
    let complete = |target: &Target, upstream: &UpstreamRequest<'_>| {
        let prompt = prompt(template, target, upstream).ok_or(Fault::Broken)?;
        let mut answer = Answer::default();
        answer.completion.usage.prompt = Some(tokens(&prompt));
        answer.completion.choices.push(Ending {
            reason: FinishReason::Length,
            calls: Vec::new(),
        });
        Ok(answer)
    };
    target.dialect.abilities |= Abilities::TRACE_CONTINUATION;
    let findings = TemplateFindings::find(&target, complete).unwrap();
    findings.apply(&mut target);
    target
}

#[test]
fn probes_find_the_history_rules_of_a_template_that_is_not_at_hand() {
    check_each(|_, template| {
        let read = by_template("alias", template).dialect.turn_rules();
        let found = probed(template, by_name("alias")).dialect.turn_rules();
        let moves = !read.late_system && {
            let messages = [
                said("system", "A."),
                said("user", "B."),
                said("system", "Late."),
            ];
            let shown = template.render_unchanged(&request(&messages, false), &[], true);
            shown.is_ok_and(|it| it.contains("Late."))
        };
        let is_wrong =
            found.alternating_roles != read.alternating_roles || (moves && found.late_system);
        Vec::from_iter(is_wrong.then(|| format!("{found:?}, but {read:?}")))
    });
}

#[test]
fn a_resumed_prompt_is_what_the_model_saw_or_the_route_is_not_given_it() {
    const TRACE: &str = "Let me ponder";
    let given = std::cell::RefCell::new(Vec::new());
    check_each(|model, template| {
        let target = probed(template, by_name(model));
        let Some(reasoning) = &target.reasoning else {
            return Vec::new();
        };
        let mut question = request(&[said("user", "Hi")], false);
        question.thinking = Thinking::On;
        let mut upstream = UpstreamRequest::new(&question);
        let first = prompt(template, &target, &upstream).unwrap();
        let [opener, closer] = &target.think;
        let opener = if reasoning.pre_opened { "" } else { opener };
        let abilities = target.dialect.capability(1).abilities;
        let mut faults = Vec::new();
        for (ability, content, closer) in [
            (Abilities::TRACE_CONTINUATION, "", ""),
            (Abilities::CONTINUATION_AFTER_TRACE, "Blue", closer),
        ] {
            if !abilities.contains(ability) {
                continue;
            }
            given.borrow_mut().push((model.to_owned(), content));
            upstream.resume = Some(Resume {
                reasoning: Escaped::trusted(TRACE.as_bytes()),
                content: Escaped::trusted(content.as_bytes()),
            });
            let resumed = prompt(template, &target, &upstream).unwrap_or_default();
            // A model ends its trace with the line break that its template puts there.
            let resumed = resumed.replace(&format!("{TRACE}\n"), TRACE);
            let seen = [&first, opener, TRACE, closer, content].concat();
            faults.extend((resumed != seen).then(|| format!("{resumed:?} for {seen:?}")));
        }
        faults
    });
    let is_given = |model: &str, content| given.borrow().contains(&(model.to_owned(), content));
    let kinds = |model| ["", "Blue"].map(|content| is_given(model, content));
    assert_eq!(kinds("Qwen3-32B"), [false, true]);
    assert_eq!(kinds("GLM-5.3"), [false, true]);
    assert_eq!(kinds("DeepSeek-R1"), [true, false]);
    assert_eq!(kinds("Olmo-3-7B-Think"), [true, true]);
}
