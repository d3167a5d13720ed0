//! Decides whether a request is served, before any work is done for it.

pub mod images;
