#![no_main]

use moorline_fuzz::{frames, plant};

libfuzzer_sys::fuzz_target!(init: plant("frames", frames::seeds()), |input: &[u8]| frames::check(input));
