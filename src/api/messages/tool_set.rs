//! The tools of a request: those that the model is shown at once, and those that are deferred.

use std::collections::HashMap;

use crate::api::refusal::DecodeError;
use crate::api::shared::{content, search, tools};
use crate::canonical::{Request, SearchOptions, Tool};
use crate::json::{Object, Text, Value};

/// What one tool takes in the list and the map of this file, while they grow, and in the request.
const BOOKKEEPING_BYTES: usize = 1024;

#[derive(Default)]
pub struct ToolSet {
    entries: Vec<Entry>,
    positions: HashMap<Text, usize>,
    /// How many times a tool has been loaded.
    loads: usize,
    search_name: Option<Text>,
}

struct Entry {
    tool: Tool,
    /// Its place among the tools that the model is shown. One that is loaded later comes last, so
    /// that the prompt keeps as much of its start as it can.
    place: Option<usize>,
    /// Its `eager_input_streaming`.
    is_live: Option<bool>,
}

impl ToolSet {
    /// Reads `tools`, and gives the request its search options.
    pub fn read(body: Object, request: &mut Request) -> Result<Self, DecodeError> {
        let mut set = Self::default();
        let mut server_finds_tools = false;
        for element in body.elements("tools")? {
            let fields = element.object()?;
            let kind = fields.optional("type", Value::string)?;
            server_finds_tools |= kind.is_some_and(|it| it.starts_with("tool_search_tool"));
            let is_deferred = fields.optional("defer_loading", Value::boolean)? == Some(true);
            let known = set.entries.len();
            match set.declare(fields, request)? {
                Some(position) if position < known => return Err(tools::repeated_name(element)),
                Some(position) if !is_deferred => set.load_at(position),
                _ => {}
            }
        }
        // The gateway does not search among tools, so the model is shown all that it could find.
        if server_finds_tools {
            (0..set.entries.len()).for_each(|position| set.load_at(position));
        }
        Ok(set)
    }

    /// Shows the model a deferred tool, since the conversation has named it.
    pub fn load(&mut self, name: &Text) {
        if let Some(&position) = self.positions.get(name) {
            self.load_at(position);
        }
    }

    /// Applies a `tool_addition` block.
    pub fn add(&mut self, block: Object, request: &mut Request) -> Result<(), DecodeError> {
        let tool = block.required("tool")?.object()?;
        tool.skip(&["type"]);
        if let Some(definition) = tool.optional("definition", Value::object)? {
            if let Some(position) = self.declare(definition, request)? {
                self.load_at(position);
            }
        } else if let Some(name) = tool.optional("name", tools::name)? {
            self.load(&name);
        }
        Ok(())
    }

    /// Applies a `tool_removal` block.
    pub fn remove(&mut self, block: Object) -> Result<(), DecodeError> {
        let tool = block.required("tool")?.object()?;
        tool.skip(&["type"]);
        let name = tool.optional("name", tools::name)?;
        if let Some(&position) = name.and_then(|name| self.positions.get(&name)) {
            self.entries[position].place = None;
        }
        Ok(())
    }

    /// Gives the request the tools that are loaded, and applies `tool_choice`.
    pub fn offer(
        mut self,
        choice: Option<Value>,
        request: &mut Request,
    ) -> Result<(), DecodeError> {
        let choice = choice.map(Value::object).transpose()?;
        let name = choice.and_then(|choice| choice.get("name"));
        let name = name.map(tools::name).transpose()?;
        if let Some(name) = &name {
            self.load(name);
        }
        self.entries.retain(|entry| entry.place.is_some());
        self.entries.sort_unstable_by_key(|entry| entry.place);
        self.choose_live_tools(request);
        request.tools = self.entries.into_iter().map(|entry| entry.tool).collect();

        let Some(choice) = choice else {
            return Ok(());
        };
        if choice.optional("disable_parallel_tool_use", Value::boolean)? == Some(true) {
            request.parallel_tool_calls = false;
        }
        let kind = choice.required("type")?;
        let kinds = [
            ("auto", false),
            ("any", false),
            ("tool", true),
            ("none", false),
        ];
        let field = if kind.keyword(&kinds)? {
            choice.value()
        } else {
            kind
        };
        tools::choose(request, field, |choice| {
            let name = tools::name(choice.required("name")?)?;
            Ok(Some(name).filter(|name| Some(name) != self.search_name.as_ref()))
        })
    }

    /// Gives the tool's position, unless it is one of Anthropic's own. A tool replaces an earlier
    /// one of its name.
    fn declare(
        &mut self,
        fields: Object,
        request: &mut Request,
    ) -> Result<Option<usize>, DecodeError> {
        match fields.optional("type", Value::string)?.as_deref() {
            None | Some("custom") => {}
            Some(kind) if kind.starts_with("web_search") => {
                self.search_name = fields.optional("name", tools::name)?;
                request.search = Some(search_options(fields)?);
                return Ok(None);
            }
            // Such a tool has no schema, since only Anthropic's models know it.
            Some(kind) => {
                fields.close();
                request.inert.add(kind);
                return Ok(None);
            }
        }
        let tool = custom_tool(fields)?;
        let is_live = fields.optional("eager_input_streaming", Value::boolean)?;
        if let Some(&position) = self.positions.get(&tool.name) {
            let entry = &mut self.entries[position];
            (entry.tool, entry.is_live) = (tool, is_live);
            return Ok(Some(position));
        }
        if self.entries.len() == tools::TOOLS_MAX {
            return Err(tools::too_many());
        }
        fields.budget().keep(BOOKKEEPING_BYTES)?;
        self.positions.insert(tool.name.clone(), self.entries.len());
        self.entries.push(Entry {
            tool,
            place: None,
            is_live,
        });
        Ok(Some(self.entries.len() - 1))
    }

    /// A tool that does not say whether it is live follows `tool_stream`, unless it is other tools
    /// that ask for that.
    fn choose_live_tools(&self, request: &mut Request) {
        let is_asked = self.entries.iter().any(|entry| entry.is_live == Some(true));
        let others_are_live = !is_asked || request.tool_stream == Some(true);
        let held = (self.entries.iter()).filter(|entry| !entry.is_live.unwrap_or(others_are_live));
        request.held_tools = held.map(|entry| entry.tool.name.clone()).collect();
        if is_asked {
            request.tool_stream = Some(true);
        }
    }

    fn load_at(&mut self, position: usize) {
        self.entries[position].place.get_or_insert(self.loads);
        self.loads += 1;
    }
}

fn custom_tool(fields: Object) -> Result<Tool, DecodeError> {
    let mut description = fields.optional("description", Value::text)?;
    if let Some(examples) = fields.optional("input_examples", Value::json_text)? {
        let heading = Text::from_static("Examples of its input:");
        let paragraphs = description.iter().chain([&heading, &examples]);
        description = content::joined(paragraphs, r"\n\n", fields.budget())?;
    }
    Ok(Tool {
        name: tools::name(fields.required("name")?)?,
        description,
        parameters: fields.optional("input_schema", Value::raw_object)?,
        strict: fields.optional("strict", Value::boolean)? == Some(true),
    })
}

fn search_options(fields: Object) -> Result<SearchOptions, DecodeError> {
    let domains = |name| fields.optional(name, search::domains);
    Ok(SearchOptions {
        field: "web_search",
        searches_max: fields.optional("max_uses", Value::limit)?,
        allowed_domains: domains("allowed_domains")?.unwrap_or_default(),
        blocked_domains: domains("blocked_domains")?.unwrap_or_default(),
        ..SearchOptions::default()
    })
}
