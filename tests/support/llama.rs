//! A real llama.cpp server with the small model.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, ThreadId};

use super::{Client, MODEL, POLL_INTERVAL, Process, Route, eventually, free_port, tools};

pub struct Llama {
    pub process: Process,
    /// Asks the engine directly.
    pub client: Client,
    command: Command,
    _turn: Arc<ThreadId>,
}

impl Llama {
    /// Serves `MODEL` with one thread and two slots of 1,024 tokens, unless `flags` say otherwise.
    pub fn start(precision: &str, flags: &[&str]) -> Self {
        Self::launch(tools::llama_server(), precision, flags)
    }

    /// The same with the CPU's vector instructions, for tests that need thousands of tokens.
    pub fn start_vectorized(precision: &str, flags: &[&str]) -> Self {
        let server = tools::setup("llama-simd").join("llama-server");
        Self::launch(server, precision, flags)
    }

    fn launch(server: PathBuf, precision: &str, flags: &[&str]) -> Self {
        let mut command = Command::new(server);
        command.arg("--model").arg(tools::model(precision));
        let _turn = take_turn();
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        command.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
        command.args(["--offline", "--no-ui", "--metrics", "--alias", MODEL]);
        command
            .args(["--threads", "1", "--ctx-size", "2048", "--parallel", "2"])
            .args(flags);
        let client = Client::new(address);
        Self {
            process: spawn(&mut command, &client),
            client,
            command,
            _turn,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.client.address)
    }

    /// A route to it that gets no probes.
    pub fn route(&self, name: &str) -> Route {
        Route::new(name, self.url()).with("engine = 'llamacpp'")
    }

    /// Restarts it with other weights under the same name.
    pub fn swap(&mut self, precision: &str) {
        self.command.arg("--model").arg(tools::model(precision));
        self.restart();
    }

    /// Kills it if it still runs, and starts it on the same port.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(&mut self.command, &self.client);
    }
}

fn spawn(command: &mut Command, client: &Client) -> Process {
    let mut process = Process::spawn(command);
    eventually("llama-server to load its model", || {
        assert_eq!(process.exit(), None, "llama-server exited");
        client.try_connect().is_ok() && client.get("/health").status == 200
    });
    process
}

/// Each server takes a core, so one test at a time may have them, as many as it needs.
fn take_turn() -> Arc<ThreadId> {
    static HOLDER: Mutex<Weak<ThreadId>> = Mutex::new(Weak::new());
    let me = Arc::new(thread::current().id());
    loop {
        let mut holder = HOLDER.lock().unwrap();
        let turn = holder.upgrade().unwrap_or_else(|| me.clone());
        *holder = Arc::downgrade(&turn);
        if turn == me {
            return turn;
        }
        drop((holder, turn));
        thread::sleep(POLL_INTERVAL);
    }
}
