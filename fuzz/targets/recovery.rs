#![no_main]

use moorline_fuzz::{plant, recovery};

libfuzzer_sys::fuzz_target!(init: plant("recovery", recovery::seeds()), |input: &[u8]| recovery::check(input));
