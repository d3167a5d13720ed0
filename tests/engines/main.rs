//! One contract, checked against real vLLM, SGLang, llama.cpp and Ollama.
//! `docs/real-engines.md` says what runs, and how to add a test.

#[path = "../support/mod.rs"]
pub mod support;

/// Makes each `fn(&Session)` a test on each server named after it.
macro_rules! run_on {
    ($($test:ident: $($server:ident)+;)+) => {$(
        mod $test {$(
            #[test]
            fn $server() {
                super::$test(&crate::session::Session::on(crate::server::$server()));
            }
        )+}
    )+};
}

mod capacity;
mod charges;
mod context;
mod engine;
mod extensions;
mod failover;
mod messages;
mod parameters;
mod parsers;
mod replies;
mod resume;
mod schemas;
mod scripted;
mod server;
mod session;
