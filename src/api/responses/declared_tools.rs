//! Presents namespaced and custom tools to engines as plain functions, and maps their calls back.

use std::collections::{HashMap, HashSet};

use twox_hash::XxHash3_64;

use crate::api::refusal::{DecodeError, Refuse};
use crate::api::shared::{content, custom_tool, search, tools};
use crate::canonical::{Request, Tool};
use crate::json::{Object, OneLine, Text, Value, append_entries, put};

/// The longest name that every hosted provider accepts.
const ENGINE_NAME_BYTES_MAX: usize = 64;

/// What one tool takes in the lists and maps of this file, while they grow.
const BOOKKEEPING_BYTES: usize = 1536;
/// The most that a function's echo adds to what the client wrote.
const ECHO_EXTRA_BYTES: usize = 128;

/// The tools whose calls are not plain function calls, by the name that the engine knows.
pub type ClientTools = HashMap<Text, ClientTool>;

#[derive(Clone)]
pub struct ClientTool {
    pub namespace: Option<Text>,
    pub name: Text,
    pub is_custom: bool,
}

#[derive(Default)]
pub struct DeclaredTools {
    pub client_tools: ClientTools,
    /// The elements of the response's `tools`.
    pub echo: Vec<u8>,
    has_inert_tools: bool,
    entries: Vec<(ClientTool, Tool)>,
    /// The engine's name for each tool, by the client's namespace and name.
    engine_names: HashMap<(Option<Text>, Text), Text>,
}

impl DeclaredTools {
    /// Gives the request its tools and search options. Codex also declares tools in input items.
    pub fn read(body: Object, request: &mut Request) -> Result<Self, DecodeError> {
        let mut declared = Self::default();
        for tool in body.elements("tools")? {
            let tool = tool.object()?;
            let echo_bytes = tool.value().bytes().len() + ECHO_EXTRA_BYTES;
            body.budget().make_room(&mut declared.echo, echo_bytes)?;
            match declared.declare(tool, request)? {
                Declaration::Function(function) => declared.echo_function(&function),
                Declaration::Other => declared.echo_as_written(tool.value()),
                Declaration::Inert => {}
                Declaration::Repeated => return Err(tools::repeated_name(tool.value())),
            }
        }
        if body.peek("input").is_some_and(Value::is_array) {
            for item in body.elements("input")? {
                let item = item.object()?;
                let kind = item.optional("type", Value::string)?;
                let (holder, field) = match kind.as_deref() {
                    Some("additional_tools" | "tool_search_output") => (Some(item), "tools"),
                    Some("configuration_update") => (item.optional("tools", Value::object)?, "add"),
                    _ => continue,
                };
                let tools = holder.map(|holder| holder.elements(field)).transpose()?;
                for tool in tools.into_iter().flatten() {
                    declared.declare(tool.object()?, request)?;
                }
            }
        }
        request.tools = declared.flatten();
        Ok(declared)
    }

    /// The engine's name for the tool in an object's `namespace` and `name`.
    pub fn engine_name(&self, reference: Object) -> Result<Text, DecodeError> {
        let namespace = reference
            .get("namespace")
            .filter(|name| name.bytes() != br#""""#);
        let namespace = namespace.map(tools::name).transpose()?;
        let name = tools::name(tools::function_fields(reference)?.required("name")?)?;
        let key = (namespace, name);
        Ok(match (self.engine_names.get(&key), key) {
            (Some(known), _) => known.clone(),
            (None, (Some(namespace), name)) => {
                reference
                    .budget()
                    .before_rewriting(namespace.len() + name.len())?;
                flat_name(&namespace, &name, |_| false)
            }
            (None, (None, name)) => name,
        })
    }

    /// What a `tool_choice` refers to; `None` is web search.
    pub fn referred_to(&self, reference: Object) -> Result<Option<Text>, DecodeError> {
        match reference.optional("type", Value::string)? {
            Some(kind) if is_search(&kind) => Ok(None),
            // No tool has an empty name, so `allowed_tools` gains nothing by it.
            Some(kind) if is_hosted(&kind, reference) => {
                reference.close();
                Ok(Some(Text::default()))
            }
            _ => self.engine_name(reference).map(Some),
        }
    }

    /// Refuses a `tool_choice` that only an inert tool could satisfy.
    pub fn check_choice(&self, choice: Value, request: &Request) -> Result<(), DecodeError> {
        let forces_inert_tool = if choice.is_object() {
            let choice = choice.object()?;
            let kind = choice.optional("type", Value::string)?;
            kind.is_some_and(|kind| kind != "allowed_tools" && is_hosted(&kind, choice))
        } else {
            let has_no_other = request.tools.is_empty() && request.search.is_none();
            self.has_inert_tools && has_no_other && choice.bytes() == br#""required""#
        };
        if forces_inert_tool {
            let problem = "forces a hosted tool that this gateway lacks; offer it as a function";
            return Err(choice.unsupported(problem));
        }
        Ok(())
    }

    fn declare(&mut self, tool: Object, request: &mut Request) -> Result<Declaration, DecodeError> {
        let kind = tool.optional("type", Value::string)?;
        match kind.as_deref() {
            Some("namespace") => self.declare_namespace(tool).map(|()| Declaration::Other),
            Some(kind) if is_search(kind) => {
                request.search = Some(search::options(tool, "web_search")?);
                Ok(Declaration::Other)
            }
            Some(kind) if is_hosted(kind, tool) => {
                tool.close();
                request.inert.add(kind);
                self.has_inert_tools = true;
                Ok(Declaration::Inert)
            }
            _ => self.declare_callable(tool, None, None),
        }
    }

    /// The namespace's description goes before that of its first member only, to save tokens.
    fn declare_namespace(&mut self, namespace: Object) -> Result<(), DecodeError> {
        let name = tools::name(namespace.required("name")?)?;
        let mut preface = namespace.optional("description", Value::text)?;
        for member in namespace.elements("tools")? {
            self.declare_callable(member.object()?, Some(name.clone()), preface.take())?;
        }
        Ok(())
    }

    fn declare_callable(
        &mut self,
        fields: Object,
        namespace: Option<Text>,
        preface: Option<Text>,
    ) -> Result<Declaration, DecodeError> {
        let is_custom = match fields.optional("type", Value::string)?.as_deref() {
            None | Some("function") => false,
            Some("custom") => true,
            Some(_) => {
                let problem = "must be `function`, `custom`, `namespace` or `web_search`";
                return Err(fields.required("type")?.unsupported(problem));
            }
        };
        let mut tool = match is_custom {
            true => custom_tool::function(fields)?,
            false => tools::function(fields)?,
        };
        if preface.is_some() {
            let paragraphs = preface.iter().chain(&tool.description);
            tool.description = content::joined(paragraphs, r"\n\n", fields.budget())?;
        }
        let name = tool.name.clone();
        fields.budget().keep(BOOKKEEPING_BYTES)?;
        if is_custom || namespace.is_some() {
            // The names are joined for the engine, and copied for the reply.
            let len = name.len() + namespace.as_ref().map_or(0, Text::len);
            fields.budget().before_rewriting(2 * len)?;
        }
        let key = (namespace.clone(), name.clone());
        if self.engine_names.insert(key, name.clone()).is_some() {
            return Ok(Declaration::Repeated);
        }
        if self.entries.len() == tools::TOOLS_MAX {
            return Err(tools::too_many());
        }
        let client_tool = ClientTool {
            namespace,
            name,
            is_custom,
        };
        self.entries.push((client_tool, tool.clone()));
        Ok(if is_custom {
            Declaration::Other
        } else {
            Declaration::Function(tool)
        })
    }

    /// Tools outside a namespace keep their names, and the others get names that are still free.
    fn flatten(&mut self) -> Vec<Tool> {
        let client_tools = self.entries.iter().map(|(client_tool, _)| client_tool);
        let outside = client_tools.filter(|client_tool| client_tool.namespace.is_none());
        let mut taken: HashSet<_> = outside
            .map(|client_tool| client_tool.name.clone())
            .collect();
        let mut tools = Vec::with_capacity(self.entries.len());
        for (client_tool, mut tool) in self.entries.drain(..) {
            if let Some(namespace) = &client_tool.namespace {
                tool.name = flat_name(namespace, &client_tool.name, |name| taken.contains(name));
                taken.insert(tool.name.clone());
                let key = (client_tool.namespace.clone(), client_tool.name.clone());
                self.engine_names.insert(key, tool.name.clone());
            }
            if client_tool.namespace.is_some() || client_tool.is_custom {
                self.client_tools
                    .insert(copy(&tool.name), client_tool.copied());
            }
            tools.push(tool);
        }
        tools
    }

    /// Clients expect every field of a function back, whether or not they sent it.
    fn echo_function(&mut self, function: &Tool) {
        let parameters = function.parameters.as_ref();
        let parameters = parameters.map(|schema| OneLine(schema.as_bytes()));
        append_entries(&mut self.echo, br#"{"type":"function","name":"#);
        put!(
            &mut self.echo,
            function.name,
            r#","description":"#,
            function.description
        );
        put!(&mut self.echo, r#","parameters":"#, parameters);
        put!(&mut self.echo, r#","strict":"#, function.strict, "}");
    }

    fn echo_as_written(&mut self, tool: Value) {
        let comma = if self.echo.is_empty() { "" } else { "," };
        put!(&mut self.echo, comma, OneLine(tool.bytes()));
    }
}

enum Declaration {
    Function(Tool),
    Other,
    Inert,
    /// The tool has the name of an earlier one.
    Repeated,
}

impl ClientTool {
    /// A copy lets the request body be freed while the reply is still being written.
    fn copied(&self) -> Self {
        Self {
            namespace: self.namespace.as_ref().map(copy),
            name: copy(&self.name),
            is_custom: self.is_custom,
        }
    }
}

fn copy(text: &Text) -> Text {
    text.escaped().into()
}

/// This also matches the preview and dated names.
fn is_search(kind: &str) -> bool {
    kind.starts_with("web_search")
}

/// Whether it is one of OpenAI's own tools that the gateway lacks, now or in a later version of the
/// API. One with parameters is a function whose type is misspelt.
fn is_hosted(kind: &str, tool: Object) -> bool {
    let is_known = matches!(kind, "function" | "custom" | "namespace") || is_search(kind);
    !is_known && (kind == "tool_search" || tool.peek("parameters").is_none())
}

/// `namespace__name`; if that is too long or taken, its end and a hash.
fn flat_name(namespace: &Text, name: &Text, is_taken: impl Fn(&Text) -> bool) -> Text {
    const HASH_BYTES: usize = "_00000000".len();
    let (namespace, name) = (namespace.decode(), name.decode());
    let whole = format!("{namespace}__{name}");
    let mut candidate = Text::encode(&whole);
    let excess = (whole.len() + HASH_BYTES).saturating_sub(ENGINE_NAME_BYTES_MAX);
    let end = &whole[whole.ceil_char_boundary(excess)..];
    let mut hash = XxHash3_64::oneshot(format!("{namespace}\0{name}").as_bytes()) as u32;
    let mut is_too_long = whole.len() > ENGINE_NAME_BYTES_MAX;
    while is_too_long || is_taken(&candidate) {
        candidate = Text::encode(&format!("{end}_{hash:08x}"));
        (hash, is_too_long) = (hash.wrapping_add(1), false);
    }
    candidate
}
