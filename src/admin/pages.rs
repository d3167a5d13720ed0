//! `/health`, `/healthz`, `/readyz`, `/routes` and `/metrics`. Every other page is the console's.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use prometheus::Registry;
use serde_json::json;
use tracing_appender::non_blocking::ErrorCounter;

use super::console::{Console, Live};
use super::metrics;
use crate::api;
use crate::billing::Ledger;
use crate::canonical::{Error, ErrorCode};
use crate::catalog::Catalog;
use crate::fleet::{Fleet, status};
use crate::shard::{Listener, PageBody, Pages, Shared};
use crate::store::Database;
use crate::telemetry::{LastHour, Telemetry};

const JSON: &str = "application/json";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct AdminPages {
    live: Arc<LiveGateway>,
    ledger: Ledger,
    console: Console,
    /// The metrics that follow from requests' records.
    request_metrics: Registry,
    dropped_log_lines: ErrorCounter,
    is_stopping: AtomicBool,
    is_last_reload_ok: AtomicBool,
}

/// What these pages and the console both read of the running gateway.
struct LiveGateway {
    fleet: Arc<Fleet>,
    last_hour: LastHour,
    public_address: SocketAddr,
    /// The shards' shared state holds these pages, so it is made later and set here.
    shared: OnceLock<Weak<Shared>>,
}

#[derive(Clone, Copy)]
enum OwnPage {
    Health,
    Readiness,
    Routes,
    Metrics,
}

impl OwnPage {
    fn at(listener: Listener, path: &str) -> Option<Self> {
        match (listener, path.trim_end_matches('/')) {
            (Listener::Admin, "/healthz") => Some(Self::Health),
            (Listener::Admin, "/readyz") | (Listener::Public, "/health") => Some(Self::Readiness),
            (Listener::Admin, "/routes") => Some(Self::Routes),
            (Listener::Admin, "/metrics") => Some(Self::Metrics),
            _ => None,
        }
    }
}

impl AdminPages {
    pub fn new(
        fleet: &Arc<Fleet>,
        database: &Database,
        ledger: &Ledger,
        telemetry: &Telemetry,
        public_address: SocketAddr,
        dropped_log_lines: ErrorCounter,
    ) -> Self {
        let live = Arc::new(LiveGateway {
            fleet: fleet.clone(),
            last_hour: telemetry.last_hour.clone(),
            public_address,
            shared: OnceLock::new(),
        });
        Self {
            live: live.clone(),
            ledger: ledger.clone(),
            console: Console::new(database.clone(), live),
            request_metrics: telemetry.registry.clone(),
            dropped_log_lines,
            is_stopping: AtomicBool::new(false),
            is_last_reload_ok: AtomicBool::new(true),
        }
    }

    pub fn count_from(&self, shared: &Arc<Shared>) {
        self.live.shared.get_or_init(|| Arc::downgrade(shared));
    }

    pub fn fail_readiness(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn note_reload(&self, is_ok: bool) {
        self.is_last_reload_ok.store(is_ok, Ordering::Relaxed);
    }

    fn health(&self) -> Response<PageBody> {
        let (version, pid) = (env!("CARGO_PKG_VERSION"), std::process::id());
        let body = json!({"status": "ok", "version": version, "pid": pid});
        page(StatusCode::OK, JSON, body.to_string())
    }

    /// The routes' health does not count, nor does the database's while the journal stands in. All
    /// gateways share them, so a balancer would drop every gateway at once.
    fn readiness(&self) -> Response<PageBody> {
        let (code, status) = if self.is_stopping.load(Ordering::Relaxed) {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping")
        } else if !self.ledger.is_available() {
            (StatusCode::SERVICE_UNAVAILABLE, "ledger_unavailable")
        } else if self.ledger.stats().is_down {
            (StatusCode::OK, "journaling")
        } else {
            (StatusCode::OK, "ready")
        };
        page(code, JSON, json!({"status": status}).to_string())
    }

    fn routes(&self) -> Response<PageBody> {
        page(StatusCode::OK, JSON, self.live.routes())
    }

    fn metrics(&self) -> Response<PageBody> {
        let shared = self.live.shared.get().and_then(Weak::upgrade);
        let catalog = self.live.catalog();
        let readings = metrics::Readings {
            counters: shared.map(|shared| shared.counters()).unwrap_or_default(),
            models: catalog.models(),
            routes: &status::routes(&self.live.fleet),
            templates: &status::templates(&self.live.fleet),
            ledger: self.ledger.stats(),
            dropped_log_lines: self.dropped_log_lines.dropped_lines(),
            is_last_reload_ok: self.is_last_reload_ok.load(Ordering::Relaxed),
        };
        page(
            StatusCode::OK,
            PROMETHEUS_TEXT,
            readings.render(&self.request_metrics),
        )
    }
}

impl Pages for AdminPages {
    fn answer(&self, listener: Listener, request: Request<Bytes>) -> Response<PageBody> {
        let own = match OwnPage::at(listener, request.uri().path()) {
            Some(OwnPage::Health) => Self::health,
            Some(OwnPage::Readiness) => Self::readiness,
            Some(OwnPage::Routes) => Self::routes,
            Some(OwnPage::Metrics) => Self::metrics,
            None => return self.console.answer(listener, request),
        };
        if matches!(*request.method(), Method::GET | Method::HEAD) {
            return own(self);
        }
        let error = Error::new(ErrorCode::MethodNotAllowed, "Use GET for this page.");
        let mut refusal = page(api::status(error.code), JSON, api::error_body(&error, None));
        let allowed = HeaderValue::from_static("GET, HEAD");
        refusal.headers_mut().insert(ALLOW, allowed);
        refusal
    }

    fn is_instant(&self, listener: Listener, path: &str) -> bool {
        let page = OwnPage::at(listener, path);
        matches!(page, Some(OwnPage::Health | OwnPage::Readiness))
    }

    fn needs_database(&self, listener: Listener, path: &str) -> bool {
        OwnPage::at(listener, path).is_none()
    }
}

impl Live for LiveGateway {
    fn catalog(&self) -> Arc<Catalog> {
        self.fleet.catalog.load_full()
    }

    fn routes(&self) -> Vec<u8> {
        serde_json::to_vec(&status::routes(&self.fleet)).expect("a report has only string keys")
    }

    fn last_hour(&self) -> &LastHour {
        &self.last_hour
    }

    fn public_listener(&self) -> (SocketAddr, bool) {
        let shared = self.shared.get().and_then(Weak::upgrade);
        (
            self.public_address,
            shared.is_some_and(|it| it.tls.load().is_some()),
        )
    }
}

fn page(status: StatusCode, kind: &'static str, body: impl Into<Vec<u8>>) -> Response<PageBody> {
    let mut response = Response::new(PageBody::Whole(body.into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
