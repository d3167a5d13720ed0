//! The config file as a source of routes, with its secrets, certificates and tokenizers loaded.
//!
//! Whatever can fail or take time happens before [`LoadedConfig::apply`], so that a bad config
//! changes nothing.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use rustls::ServerConfig;

use super::handle::{ModelHandle, RouteHandle};
use super::identity;
use super::members::{LoadedTemplate, MemberList};
use super::membership::{Newcomers, with_members};
use super::registry::Fleet;
use super::upstream::{Trust, Upstream};
use crate::canonical::ModelKind;
use crate::catalog::SearchService;
use crate::config::{
    Config, MemberSource, ModelConfig, ProxySetting, RouteConfig, RouteTemplate, SearchBackend,
};
use crate::engine::{Engine, TemplateFamily};
use crate::net;
use crate::search::Backend;
use crate::store::Store;
use crate::tokens::{Tokenizer, TokenizerSource};

/// A route that takes longer than this to say what it is begins with the generic dialect.
const DETECTION_WAIT_MAX: Duration = Duration::from_secs(3);
/// This pause lets a quick route's thread end before the next starts, so few are alive at once.
const DETECTION_SPACING: Duration = Duration::from_millis(1);

pub struct LoadedConfig {
    pub tls: Option<Arc<ServerConfig>>,
    pub(super) models: Vec<ModelHandle>,
    search: Option<SearchService>,
    new_lists: Vec<Arc<MemberList>>,
}

impl LoadedConfig {
    /// Tokenizers, and what is known of routes, carry over from the `running` fleet.
    ///
    /// A template whose source cannot be read has no members; see [`Self::require_members`].
    pub fn load(config: &Config, running: Option<&Fleet>) -> Result<Self> {
        ensure!(!config.models.is_empty(), no_models(config));
        let running = running.map(Fleet::models).unwrap_or_default();
        let mut loader = Loader::new(config, &running);
        let tls = config.tls.as_ref();
        let tls = tls.map(|tls| net::tls::server_config(&tls.cert, &tls.key));
        let (tls, search) = (
            tls.transpose().context("[tls]")?,
            search(config).context("[search]")?,
        );
        let former = identity::match_models(&config.models, &running, |it| &it.config);
        let models = config.models.iter().zip(&former).enumerate();
        let models = models.map(|(position, (model, former))| {
            loader.model(model, position, former.map(Arc::as_ref))
        });
        let mut models: Vec<_> = models.collect::<Result<_>>()?;
        let new_lists = read_new_lists(&models);
        for (model, former) in models.iter_mut().zip(former) {
            let known = former.map_or(&[][..], |former| &former.routes);
            *model = with_members(model, known, Newcomers::WithTheConfig);
        }
        Ok(Self {
            tls,
            search,
            models,
            new_lists,
        })
    }

    /// Fails if a source that is new with this config could not be read, and so would pass for empty.
    pub fn require_members(&self) -> Result<()> {
        for list in &self.new_lists {
            if let Some(problem) = list.problem() {
                bail!("cannot read the members in {}: {problem}", list.source);
            }
        }
        Ok(())
    }

    /// Reads when each model first joined, and notes that for the new ones.
    pub fn date_models(&mut self, store: &mut Store) -> Result<()> {
        for model in &mut self.models {
            model.added = store.model_added(&model.config.id)?;
        }
        Ok(())
    }

    /// Looks up and detects the new routes, all at once, so that they can serve from the start.
    pub fn detect_new_routes(&self) {
        let (done, all_done) = crossbeam::channel::bounded::<()>(0);
        for route in self.routes().filter(|it| it.remote.needs_detection()) {
            let (route, done) = (route.clone(), done.clone());
            thread::spawn(move || {
                // The route's next poll tries again, and reports what is wrong.
                route.remote.resolve().ok();
                route.remote.detect(&route.config).ok();
                drop(done);
            });
            thread::sleep(DETECTION_SPACING);
        }
        drop(done);
        let deadline = Instant::now() + DETECTION_WAIT_MAX;
        all_done.recv_deadline(deadline).ok();
    }

    /// Makes these the fleet's models, and removes the others.
    pub fn apply(self, fleet: &Fleet) {
        let ids: HashSet<_> = self.models.iter().map(|it| it.config.id.clone()).collect();
        fleet.update(|registry| {
            registry.search = self.search;
            // Members may have come and gone since the config was loaded.
            let models = self.models.iter().map(|model| {
                let known = model.former_id.as_ref().map(|id| registry.routes_of(id));
                with_members(model, &known.unwrap_or_default(), Newcomers::OnceProbed)
            });
            let models = models.collect();
            registry.upsert(models);
            let served = registry.models().map(|model| model.config.id.clone());
            for gone in Vec::from_iter(served.filter(|id| !ids.contains(id))) {
                registry.remove(&gone);
            }
        });
    }

    pub fn route_count(&self) -> usize {
        self.routes().count()
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = &Arc<RouteHandle>> {
        self.models.iter().flat_map(|model| &model.routes)
    }
}

/// Reads the sources that have not been tried yet, all at once.
fn read_new_lists(models: &[ModelHandle]) -> Vec<Arc<MemberList>> {
    let templates = models.iter().flat_map(|model| &model.templates);
    let lists = templates.map(|it| &it.list).filter(|it| it.is_untried());
    let lists: HashMap<_, _> = lists.map(|list| (&list.source, list)).collect();
    thread::scope(|scope| {
        for list in lists.values() {
            scope.spawn(|| list.refresh());
        }
    });
    lists.into_values().cloned().collect()
}

struct Loader<'a> {
    config: &'a Config,
    upstreams: UpstreamLoader,
    tokenizers: HashMap<TokenizerSource, Option<Arc<Tokenizer>>>,
    lists: HashMap<MemberSource, Arc<MemberList>>,
}

impl<'a> Loader<'a> {
    fn new(config: &'a Config, running: &[Arc<ModelHandle>]) -> Self {
        let loaded =
            |it: &Arc<ModelHandle>| Some((it.config.tokenizer.clone()?, it.tokenizer.clone()));
        let templates = running.iter().flat_map(|model| &model.templates);
        let lists = templates.map(|it| (it.list.source.clone(), it.list.clone()));
        Self {
            config,
            lists: lists.collect(),
            upstreams: UpstreamLoader::default(),
            tokenizers: running.iter().filter_map(loaded).collect(),
        }
    }

    fn model(
        &mut self,
        config: &ModelConfig,
        position: usize,
        former: Option<&ModelHandle>,
    ) -> Result<ModelHandle> {
        let former = former.filter(|former| former.config.kind == config.kind);
        let tokenizer = config.tokenizer.as_ref().map(|it| self.tokenizer(it));
        let context = || format!("the tokenizer of model `{}`", config.id);
        let tokenizer = tokenizer.transpose().with_context(context)?.flatten();
        let mut model = config.clone();
        let template = tokenizer.as_deref().and_then(Tokenizer::template);
        model.family.template = template.map(TemplateFamily::read);
        let model = Arc::new(model);
        let former_routes = former.map_or(&[][..], |former| &former.routes);
        let matched = identity::match_routes(&config.routes, former_routes, |it| &it.config);
        let context = |name: &str| format!("route `{name}` of model `{}`", config.id);
        let routes = config.routes.iter().zip(matched).map(|(route, former)| {
            let upstream = self.upstreams.load(route, model.kind);
            let upstream = upstream.with_context(|| context(&route.name))?;
            Ok(Arc::new(RouteHandle::new(
                &model,
                route,
                upstream,
                former.map(Arc::as_ref),
            )))
        });
        let routes = routes.collect::<Result<_>>()?;
        let templates = config.templates.iter();
        let templates = templates.map(|it| self.template(it).with_context(|| context(&it.name)));
        Ok(ModelHandle {
            templates: templates.collect::<Result<_>>()?,
            config: model,
            position,
            former_id: former.map(|former| former.config.id.clone()),
            added: 0,
            tokenizer,
            verify: self.config.verify,
            routes,
        })
    }

    fn template(&mut self, config: &RouteTemplate) -> Result<Arc<LoadedTemplate>> {
        let trust = match self.upstreams.trust(&config.ca_file) {
            // Most members need no certificates, so only a `ca_file` has to be readable.
            Err(_) if config.ca_file.is_none() => None,
            trust => Some(trust?),
        };
        let list = self.lists.entry(config.url.clone());
        let list = list.or_insert_with(|| Arc::new(MemberList::new(config.url.clone())));
        Ok(Arc::new(LoadedTemplate {
            config: config.clone(),
            list: list.clone(),
            headers: headers(config, config.engine)?,
            proxy: config.proxy.loaded()?,
            trust,
        }))
    }

    fn tokenizer(&mut self, source: &TokenizerSource) -> Result<Option<Arc<Tokenizer>>> {
        if let Some(tokenizer) = self.tokenizers.get(source) {
            return Ok(tokenizer.clone());
        }
        let loaded = Tokenizer::load(source, &self.config.cache_dir)?;
        if let Some(shortfall) = loaded.shortfall {
            tracing::warn!("{shortfall}");
        }
        let tokenizer = loaded.tokenizer.map(Arc::new);
        self.tokenizers.insert(source.clone(), tokenizer.clone());
        Ok(tokenizer)
    }
}

/// Makes routes' clients. It reads each `ca_file` once, however many routes name it.
#[derive(Default)]
pub struct UpstreamLoader(HashMap<Option<PathBuf>, Arc<Trust>>);

impl UpstreamLoader {
    pub fn load(&mut self, route: &RouteConfig, kind: ModelKind) -> Result<Upstream> {
        let headers = headers(route, route.presumed_engine())?;
        let proxy = route.proxy.rule(route.url.url())?;
        let trust = (route.url.url().scheme() == "https").then(|| self.trust(&route.ca_file));
        Upstream::new(route, kind, &headers, proxy, trust.transpose()?)
    }

    fn trust(&mut self, ca_file: &Option<PathBuf>) -> Result<Arc<Trust>> {
        if !self.0.contains_key(ca_file) {
            let loaded = Trust::load(ca_file.as_deref())?;
            self.0.insert(ca_file.clone(), Arc::new(loaded));
        }
        Ok(self.0[ca_file].clone())
    }
}

fn headers<Place>(route: &RouteConfig<Place>, engine: Option<Engine>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(key) = &route.api_key {
        match engine.and_then(|it| it.dialect().key_header) {
            Some(name) => headers.insert(name, key.read()?.parse()?),
            None => headers.insert(AUTHORIZATION, format!("Bearer {}", key.read()?).parse()?),
        };
    }
    for (name, value) in &route.headers {
        let value = value.read().with_context(|| format!("header `{name}`"))?;
        ensure!(
            headers.insert(name, value.parse()?).is_none(),
            "the API key is sent as the header `{name}`; remove one of the two"
        );
    }
    Ok(headers)
}

fn no_models(config: &Config) -> String {
    match &config.path {
        Some(path) => format!("{} has no models; add a [[models]] table", path.display()),
        None => "there is no keln.toml here. Name one with --config, write one with `keln init`, \
                 or serve an engine's models with `keln serve --upstream URL`"
            .into(),
    }
}

fn search(config: &Config) -> Result<Option<SearchService>> {
    let Some(search) = &config.search else {
        return Ok(None);
    };
    let backend = match &search.backend {
        SearchBackend::Searxng { url } => Backend::searxng(url),
        SearchBackend::Brave { url, api_key } => Backend::brave(url.as_ref(), &api_key.read()?),
    };
    let rule = ProxySetting::default().rule(backend.url())?;
    let backend = match rule.proxy_for(backend.url()) {
        Some(proxy) => backend.with_proxy(&proxy)?,
        None => backend,
    };
    Ok(Some(SearchService {
        backend: Arc::new(backend),
        price: search.price,
    }))
}
