//! Renders a request with a Hugging Face chat template, as an engine would.

use std::io;
use std::path::Path;

use anyhow::{Context, bail};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, ErrorKind};
use serde_json::{Map, Value, json};

use super::variables::{ArgumentForm, ContentForm, Variables};
use super::{list, python_json, source};
use crate::canonical::{Message, Request, Role, Turn, TurnRules};
use crate::json::Text;

/// Some templates take quadratic time. A unit of fuel pays for an instruction, or for 64 bytes.
const FUEL_MAX: u64 = 20_000_000;
/// What a template may write beyond twice the size of the prompt.
const ADDED_BYTES_MAX: usize = 16 << 20;
/// The stack that minijinja's deepest recursion fits in. Unoptimized frames are much larger.
const STACK_BYTES: usize = if cfg!(debug_assertions) {
    32 << 20
} else {
    3 << 19
};
const DEFAULT: &str = "default";
const WITH_TOOLS: &str = "tool_use";
/// Text that no template holds, to find where a message ends up.
const MARKER: &str = "\u{e000}marker\u{e000}";

pub struct Template {
    environment: Environment<'static>,
    source: String,
    /// `bos_token` and its like.
    special_tokens: Vec<(String, String)>,
    content: ContentForm,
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
        let templates = match source::read_if_present(&folder.join(source::TOOL_TEMPLATE))? {
            Some(with_tools) if templates.is_string() => json!([
                {"name": DEFAULT, "template": templates},
                {"name": WITH_TOOLS, "template": with_tools},
            ]),
            _ => templates,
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
        let preferred = (environment.get_template(WITH_TOOLS))
            .or_else(|_| environment.get_template(DEFAULT))?;
        let mut template = Self {
            source: preferred.source().to_owned(),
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

    /// The error may quote the prompt. A prompt that reaches a bound is not tried in another form.
    pub fn render(&self, request: &Request, switches: &[(&str, Value)]) -> Result<String, Error> {
        let (history, prefill) = match request.messages.split_last() {
            Some((last, history)) if last.role == Role::Assistant && last.calls.is_empty() => {
                (history, Some(last))
            }
            _ => (&request.messages[..], None),
        };
        let render = |late_system, alternating_roles| {
            let rules = TurnRules {
                late_system,
                alternating_roles,
            };
            self.render_in_either_form(request, history, rules, switches, true)
        };
        let mut rendered = render(true, false);
        for alternating_roles in [false, true] {
            if is_refusal(&rendered) {
                rendered = render(false, alternating_roles);
            }
        }
        let mut prompt = rendered?;
        if let Some(prefill) = prefill {
            prompt.extend(prefill.reasoning.as_ref().map(Text::decode));
            prompt.push_str(&Turn::of(prefill).plain_text());
        }
        Ok(prompt)
    }

    /// Gives the template every message as it stands, to show what the template does with it.
    pub fn render_unchanged(
        &self,
        request: &Request,
        switches: &[(&str, Value)],
        generation_prompt: bool,
    ) -> Result<String, Error> {
        let (history, rules) = (&request.messages, TurnRules::ANY_ORDER);
        self.render_in_either_form(request, history, rules, switches, generation_prompt)
    }

    /// The text of the template, or of the one for tools if there are two.
    pub fn source(&self) -> &str {
        &self.source
    }

    fn render_in_either_form(
        &self,
        request: &Request,
        history: &[Message],
        rules: TurnRules,
        switches: &[(&str, Value)],
        generation_prompt: bool,
    ) -> Result<String, Error> {
        let render = |arguments| {
            let mut variables = Variables::new(self.content, arguments);
            let tools = match request.offers_tools() {
                true => variables.tools(&request.tools)?,
                false => ().into(),
            };
            let conversation = [
                ("add_generation_prompt", generation_prompt.into()),
                ("messages", variables.messages(history, rules)?),
                ("tools", tools),
            ];
            self.render_with(request, conversation, switches)
        };
        stacker::maybe_grow(STACK_BYTES, STACK_BYTES, || {
            let first = render(ArgumentForm::Object);
            if is_refusal(&first) {
                render(ArgumentForm::String)
            } else {
                first
            }
        })
    }

    fn render_with(
        &self,
        request: &Request,
        conversation: [(&str, minijinja::Value); 3],
        switches: &[(&str, Value)],
    ) -> Result<String, Error> {
        let tokens = self
            .special_tokens
            .iter()
            .map(|(name, text)| (name.as_str(), text.into()));
        let switches = switches
            .iter()
            .map(|(name, value)| (*name, Serde(value).into()));
        let context = minijinja::Value::from_pairs(tokens.chain(conversation).chain(switches));

        let template = match self.environment.get_template(WITH_TOOLS) {
            Ok(template) if request.offers_tools() => template,
            _ => self.environment.get_template(DEFAULT)?,
        };
        let mut output = BoundedOutput {
            bytes: Vec::with_capacity(request.prompt_bytes()),
            bytes_max: 2 * request.prompt_bytes() + ADDED_BYTES_MAX,
        };
        template.render_captured_to(context, &mut output)?;
        Ok(String::from_utf8(output.bytes).expect("a template writes text"))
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
}

/// Whether the template itself failed, rather than one of the bounds.
fn is_refusal(rendered: &Result<String, Error>) -> bool {
    let is_bound = |kind| matches!(kind, ErrorKind::OutOfFuel | ErrorKind::WriteFailure);
    rendered
        .as_ref()
        .is_err_and(|error| !is_bound(error.kind()))
}

struct BoundedOutput {
    bytes: Vec<u8>,
    bytes_max: usize,
}

impl io::Write for BoundedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.bytes_max {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
    environment.add_function("namespace", list::namespace);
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
    use crate::canonical::{Tool, ToolCall};
    use crate::json::RawJson;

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

    fn with_schemas(schema: &str, count: usize) -> Request {
        let mut request = Request::new("", vec![Message::text(Role::User, "")]);
        let tool = Tool {
            name: "f".into(),
            description: None,
            parameters: Some(RawJson(schema.to_owned().into())),
            strict: false,
        };
        request.tools = vec![tool; count];
        request
    }

    #[test]
    fn a_template_that_recurses_on_a_deep_schema_needs_no_large_stack() {
        let template = template(
            "{% macro show(s) %}{% if s.a %}<{{ show(s.a) }}{% else %}{{ tools | tojson | length }}\
             {% endif %}{% endmacro %}{{ messages[0].content }}\
             {% for tool in tools or [] %}{{ show(tool.function.parameters) }}{% endfor %}",
        );
        let render = |depth| {
            let schema = format!("{}{{}}{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
            template.render(&with_schemas(&schema, 1), &[])
        };
        std::thread::scope(|scope| {
            let small = std::thread::Builder::new().stack_size(64 << 10);
            let work = || {
                assert!(render(60).unwrap().starts_with(&"<".repeat(59)));
                assert!(render(126).unwrap_err().to_string().contains("recursion"));
            };
            small.spawn_scoped(scope, work).unwrap();
        });
    }

    #[test]
    fn values_and_output_are_bounded_over_the_whole_request() {
        let plain = template("{{ messages[0].content }}{{ tools | length if tools }}");
        let wide = format!("[{}]", ["0"; 10_000].join(","));
        let deep = format!("{}{wide}{}", "[".repeat(100), "]".repeat(100));
        assert_eq!(plain.render(&with_schemas(&wide, 20), &[]).unwrap(), "20");
        assert!(plain.render(&with_schemas(&wide, 30), &[]).is_err());
        assert!(plain.render(&with_schemas(&deep, 5), &[]).is_err());

        let wordy = template(
            "{{ messages[0].content }}{% for tool in tools or [] %}{{ 'x' * 100000 }}{% endfor %}",
        );
        assert!(wordy.render(&with_schemas("{}", 100), &[]).is_ok());
        assert!(wordy.render(&with_schemas("{}", 200), &[]).is_err());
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
