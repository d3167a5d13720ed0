//! Builds a `keln.toml` from defaults that suit tests. `with` takes lines of TOML, which win over them.

use std::fmt;

use toml::{Table, Value, toml};

pub const MODEL: &str = "test/model";

#[derive(Clone)]
pub struct Config(Table);

impl Config {
    /// One shard, on ports that the system picks.
    pub fn new(models: impl IntoIterator<Item = Model>) -> Self {
        let models: Vec<_> = models
            .into_iter()
            .map(|model| Value::Table(model.0))
            .collect();
        Self(toml! {
            listen = "127.0.0.1:0"
            admin_listen = "127.0.0.1:0"
            shards = 1
            database = "keln.db"
            models = models
        })
    }

    /// `MODEL` on these routes.
    pub fn routes(routes: impl IntoIterator<Item = Route>) -> Self {
        Self::new([Model::new(MODEL, routes)])
    }

    pub fn with(self, lines: &str) -> Self {
        Self(merged(self.0, lines))
    }
}

impl fmt::Display for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&toml::to_string(&self.0).unwrap())
    }
}

#[derive(Clone)]
pub struct Model(Table);

impl Model {
    pub fn new(id: &str, routes: impl IntoIterator<Item = Route>) -> Self {
        let routes: Vec<_> = routes
            .into_iter()
            .map(|route| Value::Table(route.0))
            .collect();
        Self(toml! {
            id = id
            context_length = 8192
            price = { input = "1", cached = "0.1", output = "2" }
            routes = routes
        })
    }

    pub fn with(self, lines: &str) -> Self {
        Self(merged(self.0, lines))
    }
}

#[derive(Clone)]
pub struct Route(Table);

impl Route {
    /// A vLLM route that gets no probes, so that its engine sees the test's requests alone.
    pub fn new(name: &str, url: impl Into<String>) -> Self {
        let url = url.into();
        Self(toml! {
            name = name
            url = url
            engine = "vllm"
            probe = false
        })
    }

    /// A template with the same settings, for the members that `Home::list_members` writes.
    pub fn pool() -> Self {
        Self::new("pool", "")
            .without("url")
            .with("urls_file = 'urls'")
    }

    pub fn with(self, lines: &str) -> Self {
        Self(merged(self.0, lines))
    }

    pub fn without(mut self, key: &str) -> Self {
        self.0.remove(key);
        self
    }
}

fn merged(mut table: Table, lines: &str) -> Table {
    table.extend(lines.parse::<Table>().unwrap());
    table
}
