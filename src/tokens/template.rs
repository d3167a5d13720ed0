//! Renders a request with a Hugging Face chat template, as an engine would.

use std::path::Path;

use anyhow::{Context, bail};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, ErrorKind};
use serde_json::{Map, Value, json};

use super::{python_json, source};
use crate::canonical::{Message, Request, Role, Tool, ToolCall};
use crate::json::Text;

/// Template instructions for one rendering: some templates take quadratic time.
const FUEL_MAX: u64 = 20_000_000;
const DEFAULT: &str = "default";
const WITH_TOOLS: &str = "tool_use";
/// Text that no template holds, to find where a message ends up.
const MARKER: &str = "\u{e000}marker\u{e000}";

pub struct Template {
    environment: Environment<'static>,
    /// `bos_token` and its like.
    special_tokens: Map<String, Value>,
    content: ContentForm,
}

/// How a template reads a message's text.
#[derive(Clone, Copy)]
enum ContentForm {
    String,
    Parts,
}

/// How a template reads a call's arguments. DeepSeek's take the string, and fail on an object.
#[derive(Clone, Copy)]
enum ArgumentForm {
    Object,
    String,
}

impl Template {
    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        let json = |name| -> anyhow::Result<Map<String, Value>> {
            let text = source::read_if_present(&folder.join(name))?;
            serde_json::from_str(text.as_deref().unwrap_or("{}")).context(name)
        };
        let config = json(source::CONFIG)?;
        let templates = match source::read_if_present(&folder.join(source::TEMPLATE))? {
            Some(text) => Some(text.into()),
            None => config.get("chat_template").cloned(),
        };
        let Some(templates) =
            templates.or(json(source::PROCESSOR_TEMPLATE)?.remove("chat_template"))
        else {
            bail!(
                "there is no {}, and no chat_template in {}",
                source::TEMPLATE,
                source::CONFIG
            );
        };
        Self::new(&templates, &config)
    }

    /// `templates` is one template, or a list of named ones.
    pub fn new(templates: &Value, config: &Map<String, Value>) -> anyhow::Result<Self> {
        let mut environment = environment()?;
        let only = [json!({"name": DEFAULT, "template": templates})];
        for named in templates.as_array().map_or(&only[..], Vec::as_slice) {
            if let (Some(name @ (DEFAULT | WITH_TOOLS)), Some(text)) =
                (named["name"].as_str(), named["template"].as_str())
            {
                environment.add_template_owned(name.to_owned(), as_plain_jinja(text))?;
            }
        }
        let tokens = config.iter().filter(|(name, _)| name.ends_with("_token"));
        let special_tokens = tokens.filter_map(|(name, token)| {
            let text = token.as_str().or(token["content"].as_str())?;
            Some((name.clone(), text.into()))
        });
        let mut template = Self {
            environment,
            special_tokens: special_tokens.collect(),
            content: ContentForm::String,
        };
        let greeting = [(Role::User, MARKER)];
        if !template
            .render_texts(&greeting)
            .is_ok_and(|prompt| prompt.contains(MARKER))
        {
            template.content = ContentForm::Parts;
            if !template.render_texts(&greeting)?.contains(MARKER) {
                bail!("it leaves out the user's message");
            }
        }
        Ok(template)
    }

    /// The error may quote the prompt.
    pub fn render(&self, request: &Request, switches: &[(&str, Value)]) -> Result<String, Error> {
        let render = |request: &Request| {
            self.render_with(request, switches, ArgumentForm::Object)
                .or_else(|_| self.render_with(request, switches, ArgumentForm::String))
        };
        render(request).or_else(|refusal| render(&without_late_system(request).ok_or(refusal)?))
    }

    fn render_with(
        &self,
        request: &Request,
        switches: &[(&str, Value)],
        arguments: ArgumentForm,
    ) -> Result<String, Error> {
        let (history, prefill) = match request.messages.split_last() {
            Some((last, history)) if last.role == Role::Assistant && last.calls.is_empty() => {
                (history, Some(last))
            }
            _ => (&request.messages[..], None),
        };
        let mut context = self.special_tokens.clone();
        context.insert("add_generation_prompt".into(), true.into());
        context.insert("messages".into(), self.messages(history, arguments));
        let tools = request
            .offers_tools()
            .then(|| request.tools.iter().map(tool).collect::<Value>());
        context.insert("tools".into(), tools.into());
        context.extend(
            switches
                .iter()
                .map(|(name, value)| ((*name).into(), value.clone())),
        );

        let template = match self.environment.get_template(WITH_TOOLS) {
            Ok(template) if request.offers_tools() => template,
            _ => self.environment.get_template(DEFAULT)?,
        };
        let mut prompt = template.render(Serde(&context))?;
        if let Some(prefill) = prefill {
            prompt.extend(prefill.reasoning.as_ref().map(Text::decode));
            prompt.push_str(&joined_text(prefill));
        }
        Ok(prompt)
    }

    pub fn default_system(&self) -> Option<String> {
        let user = (Role::User, "x");
        let without = self.render_texts(&[user]).ok()?;
        let with = self.render_texts(&[(Role::System, MARKER), user]).ok()?;
        let (before, after) = with.split_once(MARKER)?;
        let default = without.strip_prefix(before)?.strip_suffix(after)?;
        (!default.is_empty()).then(|| default.to_owned())
    }

    fn render_texts(&self, messages: &[(Role, &str)]) -> Result<String, Error> {
        let messages = messages
            .iter()
            .map(|&(role, text)| Message::text(role, text));
        self.render(&Request::new("", messages.collect()), &[])
    }

    /// Leading system messages become one, as they do on their way to an engine.
    fn messages(&self, history: &[Message], arguments: ArgumentForm) -> Value {
        let leading = history
            .iter()
            .take_while(|message| message.role == Role::System);
        let system: Vec<_> = leading.map(joined_text).collect();
        let merged =
            (!system.is_empty()).then(|| Message::text(Role::System, &*system.join("\n\n")));
        let messages = merged.iter().chain(&history[system.len()..]);
        messages
            .map(|message| self.message(message, arguments))
            .collect()
    }

    fn message(&self, message: &Message, arguments: ArgumentForm) -> Value {
        let mut fields = json!({"role": message.role.as_str()});
        fields["content"] = match self.content {
            ContentForm::String => joined_text(message).into(),
            ContentForm::Parts => json!([{"type": "text", "text": joined_text(message)}]),
        };
        for (name, text) in [
            ("name", &message.name),
            ("tool_call_id", &message.call_id),
            ("reasoning_content", &message.reasoning),
        ] {
            if let Some(text) = text {
                fields[name] = text.decode().into();
            }
        }
        if !message.calls.is_empty() {
            fields["tool_calls"] = message
                .calls
                .iter()
                .map(|made| call(made, arguments))
                .collect();
        }
        fields
    }
}

/// What an engine is sent if its template allows one system message. `None` if that is the same.
fn without_late_system(request: &Request) -> Option<Request> {
    let is_system = |message: &Message| message.role == Role::System;
    let first_turn = request.messages.iter().position(|it| !is_system(it))?;
    let (leading, rest) = request.messages.split_at(first_turn);
    let runs = rest.chunk_by(|first, second| {
        matches!(
            (first.role, second.role),
            (Role::System | Role::User, Role::System) | (Role::System, Role::User)
        )
    });
    let turns = runs.map(|run| match run {
        [only] if !is_system(only) => only.clone(),
        _ => {
            let texts: Vec<_> = run.iter().map(joined_text).collect();
            Message::text(Role::User, &*texts.join("\n\n"))
        }
    });
    rest.iter().any(is_system).then(|| Request {
        messages: leading.iter().cloned().chain(turns).collect(),
        ..request.clone()
    })
}

fn joined_text(message: &Message) -> String {
    message
        .texts()
        .map(Text::decode)
        .collect::<Vec<_>>()
        .join("\n")
}

fn call(call: &ToolCall, form: ArgumentForm) -> Value {
    let text = call.arguments.decode();
    let arguments = match form {
        ArgumentForm::Object => serde_json::from_str(&text).unwrap_or_else(|_| Value::from(text)),
        ArgumentForm::String => text.into(),
    };
    let function = json!({"name": call.name.decode(), "arguments": arguments});
    json!({"type": "function", "function": function, "id": call.id.decode()})
}

fn tool(tool: &Tool) -> Value {
    let schema = tool
        .parameters
        .as_ref()
        .and_then(|json| serde_json::from_slice(json.as_bytes()).ok());
    json!({"type": "function", "function": {
        "name": tool.name.decode(),
        "description": tool.description.as_ref().map(Text::decode).unwrap_or_default(),
        "parameters": schema.unwrap_or_else(|| json!({"type": "object", "properties": {}})),
    }})
}

/// Jinja as the `transformers` library sets it up.
fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?,
    );
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL_MAX));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", python_json::tojson);
    // As in Python, and unlike in minijinja, `none` is not iterable.
    environment.add_test("iterable", |value: &minijinja::Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_function("raise_exception", |message: String| {
        Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: &str| {
        let now = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC);
        jiff::fmt::strtime::format(format, &now)
            .map_err(|_| Error::from(ErrorKind::InvalidOperation))
    });
    Ok(environment)
}

/// Jinja reads any line ending as `\n`, and `generation` blocks only mark text for training.
fn as_plain_jinja(template: &str) -> String {
    let mut plain = template.replace("\r\n", "\n");
    for close in [" %}", " -%}"] {
        for (tag, neutral) in [("generation", "if true"), ("endgeneration", "endif")] {
            for open in ["{% ", "{%- "] {
                plain = plain.replace(
                    &format!("{open}{tag}{close}"),
                    &format!("{open}{neutral}{close}"),
                );
            }
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(text: &str) -> Template {
        let config =
            json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "add_bos_token": true});
        Template::new(&text.into(), config.as_object().unwrap()).unwrap()
    }

    #[test]
    fn a_prefill_follows_the_generation_prompt() {
        let template = template(
            "{{ bos_token }}{% for m in messages %}\r\n  {% generation %}{{ m.content.strip() }}{{ eos_token }}\
             {%- endgeneration %}{% endfor %}{% if add_generation_prompt %}>{% endif %}",
        );
        let prompt = template.render_texts(&[(Role::User, " <a> "), (Role::Assistant, "b")]);
        assert_eq!(prompt.unwrap(), "<s><a></s>>b");
    }

    #[test]
    fn tojson_writes_as_python_does() {
        let render = |filter: &str| {
            let template = template(&format!(
                "{{{{ messages[0].content }}}}{{{{ value | {filter} }}}}"
            ));
            let request = Request::new("", vec![Message::text(Role::User, "")]);
            template
                .render(&request, &[("value", json!({"b": ["<é>", 1], "a": {}}))])
                .unwrap()
        };
        assert_eq!(render("tojson"), r#"{"b": ["<é>", 1], "a": {}}"#);
        assert_eq!(
            render("tojson(indent=1)"),
            "{\n \"b\": [\n  \"<é>\",\n  1\n ],\n \"a\": {}\n}"
        );
        assert_eq!(
            render("tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))"),
            r#"{"a":{},"b":["<\u00e9>",1]}"#
        );
    }

    #[test]
    fn a_template_that_reads_parts_gets_parts() {
        let template = template("{% for part in messages[0].content %}{{ part.text }}{% endfor %}");
        assert_eq!(template.render_texts(&[(Role::User, "hi")]).unwrap(), "hi");
    }

    #[test]
    fn absent_tools_are_not_iterable_and_arguments_may_be_a_string() {
        let template = template(
            "{% if tools is iterable %}{{ tools | length }}{% endif %}{% for m in messages %}\
             {{ m.content }}{% for c in m.tool_calls %}{{ '=' + c.function.arguments }}{% endfor %}{% endfor %}",
        );
        let mut turn = Message::text(Role::Assistant, "f");
        turn.calls = vec![ToolCall {
            id: "1".into(),
            name: "f".into(),
            arguments: "{}".into(),
        }];
        assert_eq!(
            template.render(&Request::new("", vec![turn]), &[]).unwrap(),
            "f={}"
        );
    }

    #[test]
    fn a_late_system_message_joins_the_users_turn_only_where_it_is_refused() {
        let turn = "[{{ m.role }}]{{ m.content }}";
        let refusal = "{% if m.role == 'system' and not loop.first %}\
                       {{ raise_exception('One!') }}{% endif %}";
        let render = |check: &str| {
            let text = format!("{{% for m in messages %}}{check}{turn}{{% endfor %}}");
            let messages = [(Role::System, "a"), (Role::User, "b"), (Role::System, "c")];
            template(&text).render_texts(&messages).unwrap()
        };
        assert_eq!(render(""), "[system]a[user]b[system]c");
        assert_eq!(render(refusal), "[system]a[user]b\n\nc");
    }

    #[test]
    fn only_a_supplied_system_message_is_the_default() {
        let turns = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";
        assert_eq!(template(turns).default_system(), None);
        let supplying =
            format!("{{% if messages[0].role != 'system' %}}[system]Be kind.{{% endif %}}{turns}");
        assert_eq!(template(&supplying).default_system().unwrap(), "Be kind.");
    }
}
