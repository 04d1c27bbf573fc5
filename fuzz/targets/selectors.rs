#![no_main]

use moorline_fuzz::{plant, selectors};

libfuzzer_sys::fuzz_target!(init: plant("selectors", selectors::seeds()), |input: &[u8]| selectors::check(input));
