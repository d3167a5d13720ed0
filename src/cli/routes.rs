//! `keln routes`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Format, output};
use crate::config::{Address, Config};
use crate::engine::Engine;
use crate::fleet::{RouteReport, Verdict};
use crate::routing::{Quantiles, RouteState};

const WAIT_MAX: Duration = Duration::from_secs(30);
const COLUMNS: [&str; 14] = [
    "model",
    "route",
    "engine",
    "state",
    "in_flight",
    "ttft_ms",
    "tokens_per_second",
    "errors",
    "hedges",
    "failovers",
    "verdict",
    "distance",
    "surplus",
    "reason",
];

#[derive(clap::Args)]
pub struct Command {
    /// The running gateway's admin address, if it is not the config's
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<Address>,
}

/// A report with one figure in each cell.
#[derive(Serialize)]
struct RouteRow {
    model: String,
    route: String,
    engine: Option<Engine>,
    state: RouteState,
    in_flight: u32,
    ttft_ms: Option<u64>,
    tokens_per_second: Option<u64>,
    errors: u64,
    hedges: u64,
    failovers: u64,
    verdict: Verdict,
    distance: Option<f64>,
    /// Prompt tokens that the host adds.
    surplus: Option<NonZeroU32>,
    reason: String,
}

impl Command {
    pub fn run(self, config: &Config, format: Format) -> Result<()> {
        let configured = Address(config.process.admin_listen);
        let address = reachable(self.admin_listen.unwrap_or(configured).0);
        let reports = fetch(address).with_context(|| {
            format!(
                "no gateway answers at {address}; start `keln serve`, \
                 or give its admin address with --admin-listen"
            )
        })?;
        match format {
            Format::Json => output::rows(format, &[], reports),
            _ => output::rows(format, &COLUMNS, reports.into_iter().map(RouteRow::from)),
        }
    }
}

/// A gateway that listens on every address is asked on loopback.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}

fn fetch(address: SocketAddr) -> Result<Vec<RouteReport>> {
    let config = ureq::Agent::config_builder().proxy(None);
    let agent = config.timeout_global(Some(WAIT_MAX)).build().new_agent();
    let mut response = agent.get(format!("http://{address}/routes")).call()?;
    Ok(serde_json::from_slice(&response.body_mut().read_to_vec()?)?)
}

impl From<RouteReport> for RouteRow {
    fn from(
        RouteReport {
            status,
            engine,
            verification,
            ..
        }: RouteReport,
    ) -> Self {
        let median = |figures: Quantiles| figures.p50.round() as u64;
        Self {
            model: status.model,
            route: status.route,
            engine,
            state: status.state,
            in_flight: status.in_flight,
            ttft_ms: status.ttft_ms.map(median),
            tokens_per_second: status.tokens_per_second.map(median),
            errors: status.totals.errors,
            hedges: status.totals.hedges,
            failovers: status.totals.failovers,
            verdict: verification.verdict,
            distance: verification.comparison.map(|it| it.distance),
            surplus: NonZeroU32::new(verification.prompt_surplus),
            reason: status.reason,
        }
    }
}
