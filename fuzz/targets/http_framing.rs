//! Feeds libFuzzer to `checks/http_framing.rs`.

#![no_main]

#[path = "../checks/http_framing.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|data: &[u8]| invariants::check(data));
