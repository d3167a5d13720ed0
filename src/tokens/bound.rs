//! Bounds a prompt's tokens without rendering it.
//!
//! Text takes at most a token for each byte that it has once it is normalized. What a template adds
//! around the text differs a hundredfold between models, so it is measured once, on small conversations.

use super::normalizer::Growth;
use crate::canonical::{Message, OutputFormat, Request, Role, Tool, ToolCall};
use crate::json::{RawJson, Text};

/// These tokens cover what no probe shows: a longer date, a line that a reasoning switch adds.
const UNSEEN_TOKENS: usize = 256;
/// These cover what no probe shows of each message, call and tool: a name, an id, the tags around a trace.
const UNSEEN_TOKENS_EACH: usize = 16;
/// Indentation grows with depth, so the probe is nested deeper than real schemas are.
const PROBE_DEPTH: usize = 12;

pub struct Overheads {
    growth: Growth,
    fixed: usize,
    /// The instructions that come with any number of tools.
    tool_preamble: usize,
    /// What the template adds around a message, a call or a tool.
    per_item: usize,
    /// Schemas and arguments are written anew, often indented or as XML.
    per_json_byte: usize,
}

impl Overheads {
    pub fn measure(growth: Growth, count: impl Fn(&Request) -> Option<u32>) -> Self {
        // A conversation that the template refuses is never counted, so it needs no bound.
        let count = |messages: &[&[Message]], tools: &[Tool]| {
            let mut request = Request::new("", messages.concat());
            request.tools = tools.to_vec();
            count(&request).unwrap_or(0) as usize
        };
        let [system, user, assistant] =
            [Role::System, Role::User, Role::Assistant].map(|role| [Message::text(role, "x")]);
        let plain = [tool(r#"{"type":"object","properties":{}}"#)];
        let (schema, arguments) = dense_json();

        let alone = count(&[&user], &[]);
        let with_tool = count(&[&user], &plain);
        let with_call = count(&[&user, &call_and_result("{}")], &plain);
        let items = [
            count(&[&user, &assistant, &user], &[]).saturating_sub(alone),
            count(&[&user], &[plain[0].clone(), plain[0].clone()]).saturating_sub(with_tool),
            with_call.saturating_sub(with_tool),
        ];
        let for_schema = count(&[&user], &[tool(&schema)]).saturating_sub(with_tool);
        let for_arguments =
            count(&[&user, &call_and_result(&arguments)], &plain).saturating_sub(with_call);
        Self {
            growth,
            fixed: alone.max(count(&[&system, &user], &[])) + UNSEEN_TOKENS,
            tool_preamble: with_tool.saturating_sub(alone),
            per_item: items.into_iter().fold(0, usize::max) + UNSEEN_TOKENS_EACH,
            per_json_byte: 1
                + (for_schema.div_ceil(schema.len())).max(for_arguments.div_ceil(arguments.len())),
        }
    }

    /// `None` for a prompt with an image, whose tokens only the engine knows.
    pub fn upper_bound(&self, request: &Request) -> Option<usize> {
        if request.images().next().is_some() {
            return None;
        }
        let schemas = request
            .tools
            .iter()
            .filter_map(|tool| tool.parameters.as_ref());
        let mut json_bytes: usize = schemas.map(|schema| schema.0.len()).sum();
        let mut items = request.messages.len() + request.tools.len();
        let mut parts = 0;
        for message in &request.messages {
            json_bytes += message
                .calls
                .iter()
                .map(|call| call.arguments.len())
                .sum::<usize>();
            items += message.calls.len();
            parts += message.content.len();
        }
        let tool_preamble = if request.tools.is_empty() {
            0
        } else {
            self.tool_preamble
        };
        let text = request.prompt_bytes() - json_bytes + parts;
        let added = self.growth.added_bytes(request.prompt_texts());
        let structure = self.fixed + tool_preamble + items * self.per_item;
        Some(
            structure + json_bytes * self.per_json_byte + text + added + self.format_bound(request),
        )
    }

    /// Some models have the output format written into their prompt, much as a tool is.
    fn format_bound(&self, request: &Request) -> usize {
        let texts = match &request.format {
            OutputFormat::Text => return 0,
            OutputFormat::JsonObject => [&[][..]; 3],
            OutputFormat::JsonSchema {
                name,
                description,
                schema,
                ..
            } => {
                let description = description.as_ref().map_or(&[][..], Text::as_bytes);
                [name.as_bytes(), description, schema.as_bytes()]
            }
        };
        let bytes = texts.iter().map(|it| it.len()).sum::<usize>();
        self.per_item + bytes * self.per_json_byte + self.growth.added_bytes(texts.into_iter())
    }
}

/// A schema and arguments with as much structure for their bytes as JSON allows.
fn dense_json() -> (String, String) {
    let fields = |value: &str| {
        let fields: Vec<_> = ('a'..='z')
            .map(|name| format!(r#""{name}":{value}"#))
            .collect();
        fields.join(",")
    };
    let numbers = ["0"; 400].join(",");
    let nested = format!(
        "{}{numbers}{}",
        "[".repeat(PROBE_DEPTH),
        "]".repeat(PROBE_DEPTH)
    );
    let properties = fields(r#"{"type":"string"}"#);
    let schema = format!(
        r#"{{"type":"object","properties":{{{properties},"_":{{"type":"array","enum":{nested}}}}}}}"#
    );
    (schema, format!("{{{}}}", fields("0")))
}

fn tool(schema: &str) -> Tool {
    Tool {
        name: "x".into(),
        description: Some("x".into()),
        parameters: Some(RawJson(schema.to_owned().into())),
        strict: false,
    }
}

fn call_and_result(arguments: &str) -> [Message; 2] {
    // Mistral's templates insist on nine characters.
    let id = Text::encode("123456789");
    let mut call = Message::text(Role::Assistant, "x");
    call.reasoning = Some("x".into());
    call.calls = vec![ToolCall {
        id: id.clone(),
        name: "x".into(),
        arguments: arguments.into(),
    }];
    let mut result = Message::text(Role::Tool, "x");
    result.call_id = Some(id);
    [call, result]
}
