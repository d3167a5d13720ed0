//! Turns the command line into a config, finding the models itself where it is given only URLs.

use std::collections::HashSet;
use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tracing::{info, warn};

use super::load::UpstreamLoader;
use super::remote;
use super::retrieval::find_kind;
use super::upstream::{PollError, Upstream};
use crate::canonical::{ModelKind, Prices};
use crate::config::{BaseUrl, Config, ModelConfig, RouteConfig, Secret};
use crate::engine::Engine;
use crate::engine::detect::Server;

/// A guess that is too high costs little, since the engine's own refusal is passed on.
const CONTEXT_LENGTH_UNKNOWN: u32 = 131_072;
const UPSTREAM_KEY_VARIABLE: &str = "KELN_UPSTREAM_KEY";

/// What `keln serve` was given. A reload reads the file and asks the upstreams again.
#[derive(Clone, Default)]
pub struct Launch {
    pub config: Option<PathBuf>,
    /// If there are any, their models take the place of the file's.
    pub upstreams: Vec<BaseUrl>,
    pub listen: Option<SocketAddr>,
    pub admin_listen: Option<SocketAddr>,
}

impl Launch {
    pub fn read(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        let process = &mut config.process;
        process.listen = self.listen.unwrap_or(process.listen);
        process.admin_listen = self.admin_listen.unwrap_or(process.admin_listen);
        Ok(config)
    }

    /// With `--upstream`, replaces the config's models by those that the upstreams list.
    pub fn discover(&self, mut config: Config) -> Result<Config> {
        if self.upstreams.is_empty() {
            return Ok(config);
        }
        if !std::mem::take(&mut config.models).is_empty() {
            warn!("with --upstream, the models and prices in the config file are not used");
        }
        let has_key = env::var_os(UPSTREAM_KEY_VARIABLE).is_some_and(|key| !key.is_empty());
        let mut loader = UpstreamLoader::default();
        for url in &self.upstreams {
            let route = RouteConfig {
                api_key: has_key.then(|| Secret::Env(UPSTREAM_KEY_VARIABLE.into())),
                ..RouteConfig::new(url.short_name().into(), url.clone(), String::new())
            };
            let context = || format!("upstream {url}");
            let upstream = loader.load(&route, ModelKind::Chat).with_context(context)?;
            let server = list_models(&upstream).with_context(context)?;
            add_models(&mut config.models, &route, &upstream, &server).with_context(context)?;
        }
        for model in &mut config.models {
            model.find_family(&config.families);
        }
        add_untagged_names(&mut config.models);
        Ok(config)
    }
}

/// Ollama's users leave out the tag `latest`.
fn add_untagged_names(models: &mut [ModelConfig]) {
    let ids: HashSet<_> = models.iter().map(|model| model.id.clone()).collect();
    for model in models {
        let untagged = model.id.strip_suffix(":latest");
        let free = untagged.filter(|name| !ids.contains(*name));
        model.aliases.extend(free.map(str::to_owned));
    }
}

fn list_models(upstream: &Upstream) -> Result<Server> {
    let resolved = upstream.endpoint.resolve();
    resolved.context("cannot look up the host; check its spelling")?;
    let server = match remote::detect_server(upstream, None) {
        Err(PollError::Status(401 | 403)) => {
            bail!("it wants an API key; put the right one in the variable {UPSTREAM_KEY_VARIABLE}")
        }
        detected => detected?,
    };
    ensure!(
        !server.models.is_empty(),
        "it lists no models; load one, or name it in a keln.toml"
    );
    Ok(server)
}

/// Engines that serve a model of the same name become routes of one model.
fn add_models(
    models: &mut Vec<ModelConfig>,
    template: &RouteConfig,
    upstream: &Upstream,
    server: &Server,
) -> Result<()> {
    for listed in &server.models {
        let id = listed.id.trim().to_lowercase();
        // Ollama's own figure is followed while the gateway runs.
        let is_ollama = server.engine == Engine::Ollama;
        let reported = listed.context_length.filter(|_| !is_ollama);
        let context_length = reported.unwrap_or(CONTEXT_LENGTH_UNKNOWN);
        let kind = find_kind(upstream, server, &listed.id).with_context(|| {
            format!(
                "cannot tell what kind of model `{id}` is; try again, or name it in a keln.toml"
            )
        })?;
        info!(
            model = id,
            kind = kind.as_str(),
            route = template.name,
            engine = server.engine.as_str(),
            context_length = listed.context_length,
            "found a model"
        );
        let route = RouteConfig {
            model: listed.id.clone(),
            context_length: Some(context_length),
            // Probing every model of a library would load each in turn, or be billed.
            probe: server.models.len() == 1,
            engine: (server.models.len() > 1).then_some(server.engine),
            ..template.clone()
        };
        match models.iter_mut().find(|model| model.id == id) {
            Some(model) if model.routes.iter().any(|it| it.name == route.name) => {}
            Some(model) => {
                model.context_length = model.context_length.max(context_length);
                // A broken route of an embedding model passes for a chat model, and may come first.
                if model.kind == ModelKind::Chat {
                    model.kind = kind;
                }
                model.routes.push(route);
            }
            None => models.push(ModelConfig {
                kind,
                ..ModelConfig::new(id, context_length, Prices::default(), vec![route])
            }),
        }
    }
    Ok(())
}
