#![no_main]

use moorline_fuzz::{frames091, plant};

libfuzzer_sys::fuzz_target!(init: plant("frames091", frames091::seeds()), |input: &[u8]| frames091::check(input));
