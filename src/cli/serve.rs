//! `keln serve`.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Address, BaseUrl};
use crate::fleet::Launch;
use crate::process;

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
        process::serve(Launch {
            config,
            upstreams: self.upstream,
            listen: self.listen.map(|address| address.0),
            admin_listen: self.admin_listen.map(|address| address.0),
        })
    }
}
