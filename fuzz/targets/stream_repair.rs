//! Feeds libFuzzer to `checks/stream_repair.rs`.

#![no_main]

#[path = "../checks/stream_repair.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|data: &[u8]| invariants::check(data));
