//! The servers that the tests share. Each starts on first use, and dies with the test process.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use crate::engine::{LLAMA_CPP, OLLAMA, RealEngine, SGLANG, VLLM};
use crate::support::*;

/// `launch/serve` gives every engine this context.
pub const CONTEXT_TOKENS: u64 = 1024;
/// `vllm_interval_4` refuses a request while it has this many.
pub const IN_FLIGHT_MAX: usize = 6;

/// Several engines may be installing, starting and being probed at once.
const START_WAIT_MAX: Duration = Duration::from_secs(600);
const START_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// One test at a time has a server, because other traffic would change its cache and its batches.
pub type ServerTurn = MutexGuard<'static, Server>;

macro_rules! servers {
    ($($name:ident: $engine:ident, $tokens_per_chunk:literal $(, $flag:expr)?;)+) => {$(
        pub fn $name() -> ServerTurn {
            static SERVER: LazyLock<Mutex<Server>> = LazyLock::new(|| {
                Mutex::new(Server::start(stringify!($name), &$engine, $tokens_per_chunk, &[$($flag)?]))
            });
            SERVER.lock().unwrap_or_else(PoisonError::into_inner)
        }
    )+};
}

servers! {
    vllm: VLLM, 1;
    vllm_interval_4: VLLM, 4, &format!("--max-num-queued-reqs={IN_FLIGHT_MAX}");
    sglang: SGLANG, 1;
    sglang_interval_4: SGLANG, 4;
    llamacpp: LLAMA_CPP, 1;
    ollama: OLLAMA, 1;
}

/// Only one test needs it, so it stops with that test.
pub fn vllm_without_tool_parser() -> Server {
    let flags = ["--no-enable-auto-tool-choice"];
    Server::start("vllm_without_tool_parser", &VLLM, 1, &flags)
}

pub struct Server {
    pub engine: &'static RealEngine,
    pub tokens_per_chunk: u64,
    /// Asks the engine directly.
    pub direct: Client,
    pub relay: Relay,
    /// It reaches the engine through the relay, as two routes.
    pub gateway: Gateway,
    /// There is none if the server was started by hand.
    pub process: Option<Process>,
}

impl Server {
    fn start(
        name: &str,
        engine: &'static RealEngine,
        tokens_per_chunk: u64,
        flags: &[&str],
    ) -> Self {
        let running = env::var(format!("KELN_{}_PORT", name.to_uppercase())).ok();
        let port = running
            .as_ref()
            .map_or_else(free_port, |port| port.parse().expect("a port"));
        let direct = Client::new(SocketAddr::from(([127, 0, 0, 1], port)));
        let mut process = running
            .is_none()
            .then(|| launch(engine, port, tokens_per_chunk, flags));
        wait_until(&format!("{name} to serve"), || {
            let exit = process.as_mut().and_then(Process::exit);
            assert_eq!(exit, None, "{name} exited");
            direct.try_connect().is_ok()
                && direct.get(engine.ready_path).status == 200
                && direct.get("/v1/models").text().contains(MODEL)
        });

        let relay = Relay::new(direct.clone());
        let gateway = probed_gateway([&relay, &relay]);
        remove_at_exit(gateway.home.path());
        Self {
            engine,
            tokens_per_chunk,
            direct,
            relay,
            gateway,
            process,
        }
    }
}

fn launch(engine: &RealEngine, port: u16, tokens_per_chunk: u64, flags: &[&str]) -> Process {
    let home = tempfile::tempdir().unwrap().keep();
    remove_at_exit(&home);
    let script = "tests/engines/launch/serve";
    let mut command = Command::new(tools::repository().join(script));
    command
        .args([engine.name, &port.to_string()])
        .arg(home)
        .args(flags);
    if tokens_per_chunk > 1 {
        command.arg(format!("--stream-interval={tokens_per_chunk}"));
    }
    Process::spawn(&mut command)
}

/// A gateway with default settings and a route to each relay, once its probes are over. It runs no
/// rounds of verification, since they would change the engine's cache during a test.
pub fn probed_gateway<'a>(relays: impl IntoIterator<Item = &'a Relay>) -> Gateway {
    let routes = ('a'..).zip(relays).map(|(name, relay)| {
        let route = Route::new(&name.to_string(), relay.listen());
        route.without("engine").without("probe")
    });
    let model = Model::new(MODEL, routes).with(&format!(
        "context_length = {CONTEXT_TOKENS}
         reasoning = {{ efforts = ['none', 'high'], default = 'none', pre_opened = true }}"
    ));
    let gateway = Gateway::start(Config::new([model]).with("verify.tokens_per_hour = 0"));
    wait_until("the probes to end", || {
        let routes = gateway.admin.get("/routes").ok();
        let mut routes = routes.as_array().unwrap().iter();
        routes.all(|route| route["probed"] == true)
    });
    gateway
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + START_WAIT_MAX;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        thread::sleep(START_POLL_INTERVAL);
    }
}

/// A static is never dropped, so a shell removes the folder when this process closes its input.
fn remove_at_exit(folder: &Path) {
    let mut shell = Command::new("sh");
    // The pause lets the servers die first.
    shell.args(["-c", r#"read -r _; sleep 1; rm -rf "$0""#]);
    shell.arg(folder).stdin(Stdio::piped()).process_group(0);
    mem::forget(shell.spawn().unwrap());
}
