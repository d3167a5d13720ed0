//! Feeds libFuzzer to `checks/schema`.

#![no_main]

#[path = "../checks/schema/mod.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|data: &[u8]| invariants::check(data));
