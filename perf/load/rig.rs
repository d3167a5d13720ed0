//! Shares out the machine: one core for the gateway, another for the engines and the clients.

use std::path::{Path, PathBuf};
use std::{future, thread};

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, Handle};

use crate::support::{Config, Gateway, Home, MODEL, Model, Route, WORKSPACE, tools};

pub const CONTEXT_LENGTH: u32 = 131_072;

pub struct Rig {
    /// Runs every engine and client on one thread, so that they never preempt each other.
    pub runtime: Handle,
    pub keln: PathBuf,
    pub other: Option<PathBuf>,
    gateway_core: String,
}

impl Rig {
    pub fn new(keln: PathBuf, other: Option<PathBuf>) -> anyhow::Result<Self> {
        ensure!(keln.is_file(), "there is no binary at {}", keln.display());
        let descriptors = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: descriptors,
                maximum: descriptors,
            },
        )?;

        // The first and the last are the least likely to be two threads of one core.
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let (gateway_core, load_core) = cores
            .next()
            .zip(cores.next_back())
            .context("two cores are needed")?;
        let mut only_load_core = CpuSet::new();
        only_load_core.set(load_core);
        sched_setaffinity(None, &only_load_core)?;

        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        thread::spawn(move || runtime.block_on(future::pending::<()>()));
        Ok(Self {
            runtime: handle,
            keln,
            other,
            gateway_core: gateway_core.to_string(),
        })
    }

    /// The words that start a program on the gateway's core.
    pub fn pinned(&self) -> [&str; 3] {
        ["taskset", "--cpu-list", &self.gateway_core]
    }

    pub fn start_keln(&self, home: Home) -> Gateway {
        self.start_build(&self.keln, home)
    }

    /// Serves a metered workspace that has more credit than any run can spend.
    pub fn start_build(&self, program: &Path, home: Home) -> Gateway {
        let home = home.with_program(program);
        let key = home.workspace(WORKSPACE, "10000000");
        home.serve_by(home.command_under(&self.pinned(), &["serve"]))
            .with_key(&key)
    }
}

/// One priced model with a tokenizer.
pub fn config(urls: impl IntoIterator<Item = String>, context_length: u32) -> Config {
    Config::new([model(urls, "").with(&chat_settings(context_length))])
}

pub fn chat_settings(context_length: u32) -> String {
    let tokenizer = tools::tokenizer();
    format!("context_length = {context_length}\ntokenizer = {tokenizer:?}")
}

pub fn model(urls: impl IntoIterator<Item = String>, route_settings: &str) -> Model {
    let route = |(index, url)| Route::new(&format!("route-{index}"), url).with(route_settings);
    Model::new(MODEL, urls.into_iter().enumerate().map(route))
}
