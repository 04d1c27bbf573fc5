#![no_main]

use moorline_fuzz::{engine, plant};

libfuzzer_sys::fuzz_target!(init: plant("engine", engine::seeds()), |input: &[u8]| engine::check(input));
