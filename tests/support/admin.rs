//! What an operator sees of a running gateway, and does to it.

use serde_json::Value;

use super::{Gateway, MODEL, Signal, eventually, wait_for};

impl Gateway {
    /// A route's entry in `/routes`.
    #[track_caller]
    pub fn route(&self, name: &str) -> Value {
        let routes: Vec<Value> = serde_json::from_value(self.admin.get("/routes").ok()).unwrap();
        let found = routes.into_iter().find(|route| route["route"] == name);
        found.expect("a route of that name")
    }

    /// Waits until a field of the route's entry has this value, and returns the entry.
    #[track_caller]
    pub fn wait_for_route(&self, name: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        wait_for(&format!("route {name} to have {field} = {value}"), || {
            Some(self.route(name)).filter(|route| route[field] == value)
        })
    }

    /// Waits until a series, written with its labels, has this value.
    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, value: usize) {
        let line = format!("\n{series} {value}\n");
        eventually(&line, || self.admin.get("/metrics").text().contains(&line));
    }

    /// The same for a metric of `MODEL`.
    #[track_caller]
    pub fn wait_for_model_metric(&self, name: &str, value: usize) {
        self.wait_for_metric(&format!("{name}{{model=\"{MODEL}\"}}"), value);
    }

    /// Writes the config and reloads it.
    #[track_caller]
    pub fn reload(&self, config: impl std::fmt::Display) {
        self.home.configure(config);
        self.signal_and_await(Signal::HUP, "reloaded");
    }

    /// Sends a signal, and waits for the log to say `text` once more.
    #[track_caller]
    pub fn signal_and_await(&self, signal: Signal, text: &str) {
        let count = || self.process.log().matches(text).count();
        let before = count();
        self.process.signal(signal);
        eventually(text, || count() > before);
    }
}
