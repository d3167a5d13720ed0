//! Runs the real `keln` binary in a folder of its own.

use std::fmt::Display;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use super::{Client, Config, Engine, Process, Route};

/// The workspace that `Home::start` makes.
pub const WORKSPACE: &str = "acme";

/// A temporary folder in which `keln` runs. Clones share it.
#[derive(Clone)]
pub struct Home {
    folder: Arc<TempDir>,
    program: String,
    environment: Vec<(String, String)>,
}

impl Home {
    pub fn empty() -> Self {
        Self {
            folder: Arc::new(TempDir::new().unwrap()),
            // Cargo names the binary to tests only. `perf/` calls `with_program`.
            program: option_env!("CARGO_BIN_EXE_keln")
                .unwrap_or("keln")
                .to_owned(),
            environment: Vec::new(),
        }
    }

    /// Takes a `Config` or text.
    pub fn new(config: impl Display) -> Self {
        let home = Self::empty();
        home.configure(config);
        home
    }

    pub fn with_program(self, program: &Path) -> Self {
        let program = std::path::absolute(program).unwrap().display().to_string();
        Self { program, ..self }
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn configure(&self, config: impl Display) {
        self.write("keln.toml", config.to_string());
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Writes a file that a running gateway must never see half written.
    pub fn replace(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::rename(self.write("draft", contents), self.path().join(name)).unwrap();
    }

    /// Makes these engines the members of `Route::pool`.
    pub fn list_members<const COUNT: usize>(&self, engines: [&Engine; COUNT]) {
        self.replace("urls", engines.map(|it| it.url() + "\n").concat());
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_under(&[], arguments)
    }

    /// `keln` as started by another program, such as `prlimit --nofile=64`.
    pub fn command_under(&self, launcher: &[&str], arguments: &[&str]) -> Command {
        let line = [launcher, &[&self.program], arguments].concat();
        let mut command = Command::new(line[0]);
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        command
            .args(&line[1..])
            .current_dir(self.path())
            .envs(self.environment.clone());
        command
    }

    pub fn keln(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// Makes a metered workspace with this much credit, and returns a key to it.
    pub fn workspace(&self, name: &str, usd: &str) -> String {
        self.keln(&["workspace", "create", name]).ok();
        self.keln(&["workspace", "credit", name, usd]).ok();
        self.keln(&["key", "create", name]).ok().trim().to_owned()
    }

    pub fn balance(&self, workspace: &str) -> String {
        let shown = self
            .keln(&["workspace", "show", workspace, "--format", "json"])
            .json();
        shown["balance"].as_str().unwrap().to_owned()
    }

    pub fn charges(&self, workspace: &str) -> Vec<Value> {
        serde_json::from_value(self.keln(&["usage", workspace, "--format", "json"]).json()).unwrap()
    }

    /// Waits until the request's record has been stored.
    #[track_caller]
    pub fn record(&self, id: &str) -> Value {
        super::wait_for("the record", || {
            let shown = self.keln(&["request", id, "--format", "json"]).stdout;
            let record: Value = serde_json::from_str(&shown).ok()?;
            (record["source"] == "record").then_some(record)
        })
    }

    /// Makes `WORKSPACE` with 100 USD, and serves.
    pub fn start(&self) -> Gateway {
        self.start_under(&[])
    }

    pub fn start_under(&self, launcher: &[&str]) -> Gateway {
        let key = self.workspace(WORKSPACE, "100");
        self.serve_by(self.command_under(launcher, &["serve"]))
            .with_key(&key)
    }

    /// `keln serve` with these arguments, and no workspace made.
    pub fn serve(&self, arguments: &[&str]) -> Gateway {
        self.serve_by(self.command(&[&["serve"], arguments].concat()))
    }

    pub fn serve_by(&self, mut command: Command) -> Gateway {
        let mut process = Process::spawn(&mut command);
        let mut listener = |name: &str| {
            let line = process.wait_for_log(&format!("{name} listening on http"));
            let (_, address) = line.split_once("://").unwrap();
            Client::new(address.split([' ', '"']).next().unwrap().parse().unwrap())
        };
        let (client, admin) = (listener("keln"), listener("admin"));
        Gateway {
            process,
            client,
            admin,
            key: String::new(),
            home: self.clone(),
        }
    }
}

/// A running `keln serve`. It is its own client: `gateway.chat(&ask("Hi"))`.
pub struct Gateway {
    pub process: Process,
    pub client: Client,
    /// A client of the admin listener, with no key.
    pub admin: Client,
    pub key: String,
    pub home: Home,
}

impl Gateway {
    pub fn start(config: impl Display) -> Self {
        Home::new(config).start()
    }

    /// Serves `MODEL` from these engines, as the routes `a`, `b` and so on.
    pub fn before<'a>(engines: impl IntoIterator<Item = &'a Engine>) -> Self {
        let named = ('a'..).map(String::from).zip(engines);
        Self::start(Config::routes(
            named.map(|(name, engine)| Route::new(&name, engine.url())),
        ))
    }

    pub fn with_key(self, key: &str) -> Self {
        Self {
            client: self.client.with_key(key),
            key: key.to_owned(),
            ..self
        }
    }

    /// The base URL for an SDK, ending in `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// The charges of `WORKSPACE`.
    pub fn charges(&self) -> Vec<Value> {
        self.home.charges(WORKSPACE)
    }

    /// Kills it if it still runs, and serves from the same folder again, on new ports.
    pub fn restart(&mut self) {
        self.process.kill();
        *self = self.home.serve(&[]).with_key(&self.key);
    }
}

impl Deref for Gateway {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.ok()).expect("JSON on standard output")
    }

    /// The message of a command that must have failed.
    #[track_caller]
    pub fn failure(&self) -> &str {
        assert_ne!(
            self.code,
            Some(0),
            "it succeeded: {}{}",
            self.stdout,
            self.stderr
        );
        &self.stderr
    }
}
