//! The parsers under libFuzzer. `cargo xtask fuzz` builds and runs it.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| efs_fuzz::run(input));
