//! The gateways that are compared, and their settings. Whatever is not set here has its default.

use std::net::SocketAddr;

use super::server::CONTEXT_LENGTH;
use crate::peer::{Peer, Running};
use crate::report::name;
use crate::rig::Rig;
use crate::support::{Config, Home, MODEL, Model, Route};

#[derive(Clone, Copy)]
pub enum Contender {
    Keln,
    Nginx,
    /// smg or vllm-router, and how unequal its engines' loads get before it gives up a warm cache.
    Router {
        peer: Peer,
        balance_threshold: u32,
    },
}

impl Contender {
    pub fn peer(self) -> Peer {
        match self {
            Self::Keln => Peer::Keln,
            Self::Nginx => Peer::Nginx,
            Self::Router { peer, .. } => peer,
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Router {
                peer,
                balance_threshold,
            } => format!("{}, threshold {balance_threshold}", name(peer)),
            _ => name(self.peer()),
        }
    }

    pub fn start(self, rig: &Rig, engines: &[SocketAddr]) -> Running {
        let policy = match self {
            Self::Keln => return Peer::Keln.start_keln(rig, Home::new(keln_config(engines))),
            Self::Nginx => "least_conn;".to_owned(),
            Self::Router {
                peer,
                balance_threshold,
            } => {
                let polling = match peer {
                    // By default it would read the engines' load a tenth as often as keln does.
                    Peer::Smg => "--load-monitor-interval 1",
                    _ => "",
                };
                format!(
                    "--policy cache_aware --balance-abs-threshold {balance_threshold} {polling}"
                )
            }
        };
        (self.peer()).start_proxy(rig, Home::empty(), engines, &policy, false)
    }
}

fn keln_config(engines: &[SocketAddr]) -> Config {
    let routes = engines.iter().enumerate().map(|(index, address)| {
        let route = Route::new(&format!("route-{index}"), format!("http://{address}/v1"));
        route.without("engine").without("probe")
    });
    Config::new([Model::new(MODEL, routes).with(&format!("context_length = {CONTEXT_LENGTH}"))])
}
