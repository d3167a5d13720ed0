//! `keln serve`.

use std::env;
use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Address, BaseUrl, Secret};
use crate::fleet::Launch;
use crate::process;

const UPSTREAM_KEY_VARIABLE: &str = "KELN_UPSTREAM_KEY";

#[derive(clap::Args)]
pub struct Command {
    /// Serve these engines' models at price zero; their API key, if any, is $KELN_UPSTREAM_KEY
    #[arg(long, value_name = "URL", num_args = 1.., value_delimiter = ',')]
    upstream: Vec<BaseUrl>,
    /// Where clients connect [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Address>,
    /// Where metrics, health checks and the admin API are [default: 127.0.0.1:8081]
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<Address>,
}

impl Command {
    pub fn run(self, config: Option<PathBuf>) -> Result<()> {
        let has_key = env::var_os(UPSTREAM_KEY_VARIABLE).is_some_and(|key| !key.is_empty());
        process::serve(Launch {
            config,
            upstreams: self.upstream,
            upstream_key: has_key.then(|| Secret::Env(UPSTREAM_KEY_VARIABLE.into())),
            listen: self.listen.map(|address| address.0),
            admin_listen: self.admin_listen.map(|address| address.0),
        })
    }
}
