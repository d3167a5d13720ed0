//! What a reply says of a request's fields, under the names that the client's API gives them.

/// What the client's API calls the fields that an error may name after decoding.
#[derive(Debug)]
pub struct FieldNames {
    pub messages: &'static str,
    pub cap: &'static str,
    pub effort: &'static str,
    pub format: &'static str,
    pub image: &'static str,
    pub tools: &'static str,
    /// Where a tool has its schema.
    pub tool_parameters: &'static str,
    pub zero_retention: &'static str,
}

impl FieldNames {
    /// For requests that the gateway makes itself, which came through no API.
    pub const CANONICAL: Self = Self {
        messages: "messages",
        cap: "max_tokens",
        effort: "thinking",
        format: "format",
        image: "image",
        tools: "tools",
        tool_parameters: "parameters",
        zero_retention: "zero_retention",
    };

    /// The path to the schema of the tool at this position.
    pub fn tool_schema(&self, position: usize) -> String {
        format!("{}[{position}].{}", self.tools, self.tool_parameters)
    }
}

/// The fields that were accepted and have no effect, each once and in order of first sight.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InertFields {
    names: Vec<Box<str>>,
    /// The length of the names, with room for a separator after each.
    bytes: usize,
    is_cut: bool,
}

impl InertFields {
    /// A longer name is cut to this length.
    pub const NAME_BYTES_MAX: usize = 64;
    pub const BYTES_MAX: usize = 1024;

    /// A name comes from the client and is shown again, so each unusual byte in it becomes `_`.
    pub fn add(&mut self, field: impl AsRef<[u8]>) {
        let field = match field.as_ref() {
            b"" => b"_",
            field => &field[..field.len().min(Self::NAME_BYTES_MAX)],
        };
        let safe = field.iter().map(|&byte| match byte {
            b'-' | b'.' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => byte,
            _ => b'_',
        });
        let is_same = |name: &str| name.len() == field.len() && name.bytes().eq(safe.clone());
        if self.is_cut || self.names().any(is_same) {
            return;
        }
        self.bytes += field.len() + 1;
        self.is_cut = self.bytes > Self::BYTES_MAX;
        if !self.is_cut {
            self.names.push(safe.map(char::from).collect());
        }
    }

    /// Takes back a field that has an effect after all.
    pub fn remove(&mut self, field: &str) {
        self.names.retain(|name| **name != *field);
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }

    /// Whether there were more fields than could be named.
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }
}
