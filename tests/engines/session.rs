//! One test's turn at a server, and the requests that tests have in common.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::server::{Server, ServerTurn};
use crate::support::*;

/// Each greedy token of its answer leads the next best by far more than engines differ.
pub const STORY: &str = "Write a story about a lighthouse.";
pub const STORY_TOKENS: u64 = 24;

/// A server, with a new workspace. If the test is failing, the logs are shown.
pub struct Session {
    server: ServerTurn,
    workspace: String,
    /// Asks through the gateway.
    pub keln: Client,
}

impl Session {
    pub fn on(server: ServerTurn) -> Self {
        let (workspace, keln) = new_workspace(&server.gateway);
        Self {
            server,
            workspace,
            keln,
        }
    }

    /// The engine's own reply to a request that is written for keln.
    #[track_caller]
    pub fn ask_engine(&self, request: &Value) -> Value {
        self.direct.chat(&self.for_engine(request)).ok()
    }

    pub fn for_engine(&self, request: &Value) -> Value {
        let mut request = request.clone();
        let members = request.as_object_mut().unwrap();
        let reasons = members.remove("reasoning_effort").is_some();
        if let Some(penalty) = members.remove("repetition_penalty") {
            members.insert(self.engine.repetition_field.to_owned(), penalty);
        }
        let switch = self.engine.reasoning_switch[usize::from(reasons)];
        with(request, serde_json::from_str(switch).unwrap())
    }

    /// Sends the prompt to fill the engine's cache, and then repeats `send` until it begins on a route
    /// that has served the prompt. Only there can keln know what was cached. It gives that charge too.
    #[track_caller]
    pub fn on_warm_route<T>(&self, request: &Value, send: impl Fn() -> T) -> (T, Value) {
        let first = with(request.clone(), json!({"max_tokens": 1}));
        self.keln.chat(&first).ok();
        let first_route = |charge: &Value| charge["attempts"][0]["route"].clone();
        let mut warm = vec![first_route(&self.charge(1))];
        loop {
            let (sent, charge) = (send(), self.charge(warm.len() + 1));
            if warm.contains(&first_route(&charge)) {
                return (sent, charge);
            }
            warm.push(first_route(&charge));
        }
    }

    /// Waits until the workspace has this many charges, and gives the latest.
    #[track_caller]
    pub fn charge(&self, count: usize) -> Value {
        let mut charges = wait_for("a charge", || {
            Some(self.gateway.home.charges(&self.workspace)).filter(|it| it.len() >= count)
        });
        assert_eq!(charges.len(), count, "{charges:?}");
        charges.swap_remove(0)
    }
}

impl Deref for Session {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if thread::panicking() {
            let processes = self.process.iter().chain([&self.gateway.process]);
            processes.for_each(Process::show_log);
        }
    }
}

/// Gives its name, and a client with a key to it.
pub fn new_workspace(gateway: &Gateway) -> (String, Client) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let client = gateway.client.with_key(&gateway.home.workspace(&name, "1"));
    eventually("the key to work", || client.get("/v1/models").status == 200);
    (name, client)
}

pub fn greedy(prompt: &str, max_tokens: u64) -> Value {
    with(
        ask(prompt),
        json!({"temperature": 0, "max_tokens": max_tokens}),
    )
}

/// `STORY` after a system message that fills at least one block of any engine's cache.
pub fn cacheable_story(max_tokens: u64) -> Value {
    let system = "You are a storyteller in a small fishing village. Every evening the children \
        gather by the harbour wall to hear about the sea, the boats that sail on it and the people \
        who wait for them. Your stories are calm, simple and kind. They begin in the usual way, \
        they name the hero early, and they always end well, with everybody safe at home.";
    let messages = json!([
        {"role": "system", "content": system},
        {"role": "user", "content": STORY},
    ]);
    with(greedy(STORY, max_tokens), json!({"messages": messages}))
}

/// Prompt text that forces this reply, on engines with `forces_text`.
pub fn say(reply: &str) -> String {
    format!("SAY[{}]END", reply.replace('<', "«"))
}

pub fn with(mut request: Value, members: Value) -> Value {
    let members = members.as_object().unwrap().clone();
    request.as_object_mut().unwrap().extend(members);
    request
}

#[track_caller]
pub fn content(reply: &Value) -> &str {
    let content = &reply["choices"][0]["message"]["content"];
    content.as_str().expect("an answer")
}

/// The figures of a `usage` object or of a charge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tokens {
    pub prompt: u64,
    pub cached: u64,
    pub output: u64,
}

impl Tokens {
    /// A workspace's first request is not told what the engine had cached from other workspaces.
    #[track_caller]
    pub fn uncached(figures: &Value) -> Self {
        Self {
            cached: 0,
            ..Self::of(figures)
        }
    }

    #[track_caller]
    pub fn of(figures: &Value) -> Self {
        let details = figures.get("prompt_tokens_details").unwrap_or(figures);
        Self {
            prompt: figures["prompt_tokens"].as_u64().expect("usage"),
            cached: details["cached_tokens"].as_u64().unwrap_or(0),
            output: figures["completion_tokens"].as_u64().expect("usage"),
        }
    }
}
