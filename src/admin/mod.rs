//! What operators and customers can look at: metrics, status pages and the dashboards.

mod console;
mod metrics;
mod pages;

pub use pages::AdminPages;
