//! Feeds libFuzzer to `checks/request.rs`.

#![no_main]

#[path = "../checks/request.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|data: &[u8]| invariants::check(data));
