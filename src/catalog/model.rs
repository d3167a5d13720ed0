//! A model as the gateway serves it.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::canonical::Prices;
use crate::engine::{Reasoning, Target};
use crate::routing::RouteSet;
use crate::tokens::Tokenizer;

/// A request keeps the version that it began with, through any reload.
pub struct ServedModel {
    pub id: Arc<str>,
    pub context_length: u32,
    pub prices: Prices,
    pub reasoning: Option<Reasoning>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    pub pool: RouteSet,
    /// In the pool's order.
    pub routes: Vec<Route>,
}

pub struct Route {
    pub name: Arc<str>,
    /// What the operator pays.
    pub cost: Option<Prices>,
    /// Replaced as detection and verification learn more.
    pub target: ArcSwap<Target>,
}
