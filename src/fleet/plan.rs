//! A config with all that it refers to loaded: secrets, certificates and tokenizers.
//!
//! Whatever can fail happens here, so that putting a plan into effect cannot.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;

use super::link::{Discovered, Link};
use super::profile::Profile;
use super::upstream::{Trust, Upstream};
use crate::canonical::Fault;
use crate::config::{Config, ModelConfig, RouteConfig, SearchBackend, Secret};
use crate::engine::probe;
use crate::search::Backend;
use crate::tokens::{Tokenizer, TokenizerSource};
use crate::{catalog, net};

/// A route that takes longer than this to say what it is begins with the cautious dialect.
const INTRODUCTION_WAIT_MAX: Duration = Duration::from_secs(3);
/// Lets the thread of a quick route end before the next starts, so that few are alive at once.
const INTRODUCTION_SPACING: Duration = Duration::from_millis(1);

pub struct Plan {
    pub config: Config,
    /// For each of the config's models, one for each of its routes.
    links: Vec<Vec<Arc<Link>>>,
    tokenizers: HashMap<TokenizerSource, Arc<Tokenizer>>,
    search: Option<Arc<Backend>>,
    pub tls: Option<Arc<ServerConfig>>,
}

/// One route of a plan.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub model: &'a ModelConfig,
    pub route: &'a RouteConfig,
    pub link: &'a Arc<Link>,
}

impl<'a> Member<'a> {
    pub fn profile(self) -> Profile<'a> {
        Profile {
            model: self.model,
            route: self.route,
            knowledge: self.link.knowledge().clone(),
        }
    }

    /// Tries the route's abilities afresh, and keeps the findings.
    pub fn probe(self) -> Result<(), Fault> {
        let mut unproven = self.profile();
        unproven.knowledge.findings = None;
        // A route that goes away meanwhile is not kept waiting for, and its findings do not count.
        let mut present = Ok(());
        let findings = probe::run(&unproven.target(), |target, order| {
            present?;
            let answer = self.link.upstream.complete(target, order);
            if let Err(gone @ (Fault::Unreachable | Fault::Silent)) = answer {
                present = Err(gone);
            }
            answer
        })?;
        present?;
        self.link.knowledge().findings = Some(findings);
        Ok(())
    }

    /// Whether that route leads to the engine and model that this one's findings are about.
    fn is_same_engine(self, route: &RouteConfig) -> bool {
        let known = self.route;
        (&known.url, &known.model, known.engine, known.probe)
            == (&route.url, &route.model, route.engine, route.probe)
    }

    /// Whether probes would be written for that route as they were for this one.
    fn is_spoken_to_alike(self, model: &ModelConfig, route: &RouteConfig) -> bool {
        (&self.model.reasoning, &self.route.dialect) == (&model.reasoning, &route.dialect)
    }
}

impl Plan {
    /// Tokenizers, and routes that have not changed, are taken from the `previous` plan.
    pub fn prepare(config: Config, previous: Option<&Self>) -> Result<Self> {
        ensure!(!config.models.is_empty(), no_models(&config));
        let mut trusts = Trusts::default();
        let links = config.models.iter().map(|model| {
            let links = model.routes.iter().map(|route| {
                link(model, route, &mut trusts, previous)
                    .with_context(|| format!("route `{}` of model `{}`", route.name, model.id))
            });
            links.collect::<Result<_>>()
        });
        let tls = config.tls.as_ref();
        let tls = tls.map(|tls| net::tls::server_config(&tls.cert, &tls.key));
        Ok(Self {
            links: links.collect::<Result<_>>()?,
            tls: tls.transpose().context("[tls]")?,
            search: search(&config).context("[search]")?,
            tokenizers: tokenizers(&config, previous)?,
            config,
        })
    }

    /// Looks up and surveys the new routes, all at once, so that they can serve from the start.
    pub fn introduce(&self) {
        let (done, all_done) = crossbeam::channel::bounded::<()>(0);
        for Member { route, link, .. } in self.members() {
            if link.knowledge().needs_survey() {
                let (route, link, done) = (route.clone(), link.clone(), done.clone());
                thread::spawn(move || {
                    // The route's next round tries again, and reports what is wrong.
                    link.upstream.endpoint.resolve().ok();
                    link.survey(&route).ok();
                    drop(done);
                });
                thread::sleep(INTRODUCTION_SPACING);
            }
        }
        drop(done);
        let deadline = Instant::now() + INTRODUCTION_WAIT_MAX;
        all_done.recv_deadline(deadline).ok();
    }

    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        (0..self.links.len()).flat_map(|model| self.members_of(model))
    }

    /// The routes of the config's model at this index.
    pub fn members_of(&self, index: usize) -> impl Iterator<Item = Member<'_>> {
        let model = &self.config.models[index];
        let routes = model.routes.iter().zip(&self.links[index]);
        routes.map(move |(route, link)| Member { model, route, link })
    }

    /// `None` once a reload has removed or replaced the link.
    pub fn member(&self, link: &Arc<Link>) -> Option<Member<'_>> {
        self.members().find(|it| Arc::ptr_eq(it.link, link))
    }

    pub fn tokenizer(&self, model: &ModelConfig) -> Option<Arc<Tokenizer>> {
        self.tokenizers.get(model.tokenizer.as_ref()?).cloned()
    }

    pub fn search(&self) -> Option<catalog::Search> {
        Some(catalog::Search {
            backend: self.search.clone()?,
            price: self.config.search.as_ref()?.price,
        })
    }
}

fn no_models(config: &Config) -> String {
    match &config.path {
        Some(path) => format!("{} has no models; add a [[models]] table", path.display()),
        None => "there is no keln.toml here. Name one with --config, or serve an engine's models \
                 with `keln serve --upstream URL`"
            .into(),
    }
}

fn link(
    model: &ModelConfig,
    route: &RouteConfig,
    trusts: &mut Trusts,
    previous: Option<&Plan>,
) -> Result<Arc<Link>> {
    let upstream = trusts.upstream(route)?;
    let is_namesake = |it: &Member| it.model.id == model.id && it.route.name == route.name;
    let mut knowledge = Discovered::default();
    if let Some(known) = previous.and_then(|plan| plan.members().find(is_namesake)) {
        let former = known.link.knowledge().clone();
        if !known.is_same_engine(route) {
            knowledge.dossier = former.dossier;
        } else if known.is_spoken_to_alike(model, route) && known.link.upstream.is_like(&upstream) {
            return Ok(known.link.clone());
        } else {
            // Until it has been probed again, the old findings are better than the table.
            knowledge = Discovered {
                is_stale: true,
                ..former
            };
        }
    }
    Ok(Link::new(&model.id, &route.name, upstream, knowledge).into())
}

/// By `ca_file`, so that each is read once however many routes name it.
#[derive(Default)]
pub struct Trusts(HashMap<Option<PathBuf>, Arc<Trust>>);

impl Trusts {
    pub fn upstream(&mut self, route: &RouteConfig) -> Result<Upstream> {
        let api_key = route.api_key.as_ref().map(Secret::read).transpose()?;
        let mut trust = None;
        if route.url.url().scheme() == "https" {
            if !self.0.contains_key(&route.ca_file) {
                let loaded = Trust::load(route.ca_file.as_deref())?;
                self.0.insert(route.ca_file.clone(), Arc::new(loaded));
            }
            trust = self.0.get(&route.ca_file).cloned();
        }
        Upstream::new(route.url.clone(), api_key, trust)
    }
}

fn search(config: &Config) -> Result<Option<Arc<Backend>>> {
    let Some(search) = &config.search else {
        return Ok(None);
    };
    Ok(Some(Arc::new(match &search.backend {
        SearchBackend::Searxng { url } => Backend::searxng(url),
        SearchBackend::Brave { url, api_key } => Backend::brave(url.as_ref(), &api_key.read()?),
    })))
}

fn tokenizers(
    config: &Config,
    previous: Option<&Plan>,
) -> Result<HashMap<TokenizerSource, Arc<Tokenizer>>> {
    let mut loaded = HashMap::new();
    for model in &config.models {
        let Some(source) = model
            .tokenizer
            .as_ref()
            .filter(|&it| !loaded.contains_key(it))
        else {
            continue;
        };
        let tokenizer = match previous.and_then(|plan| plan.tokenizer(model)) {
            Some(tokenizer) => tokenizer,
            None => Tokenizer::load(source, &config.cache_dir)
                .with_context(|| format!("the tokenizer of model `{}`", model.id))?
                .into(),
        };
        loaded.insert(source.clone(), tokenizer);
    }
    Ok(loaded)
}
