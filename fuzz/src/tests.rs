//! Runs each target on its seeds, changed at random but in the same way every time.

use fastrand::Rng;

use super::{engine, frames, frames091, recovery, selectors};

fn try_variations(seeds: Vec<Vec<u8>>, count: u64, check: fn(&[u8])) {
    seeds.iter().for_each(|seed| check(seed));
    for number in 0..count {
        let mut rng = Rng::with_seed(number);
        let mut input = seeds[rng.usize(..seeds.len())].clone();
        for _ in 0..rng.usize(1..8) {
            let (at, other) = (rng.usize(..input.len()), &seeds[rng.usize(..seeds.len())]);
            match rng.u8(..6) {
                0 if input.len() > 1 => drop(input.remove(at)),
                1 => drop(input.splice(at..at, other.iter().skip(rng.usize(..other.len())).take(12).copied())),
                2 => input[at] ^= 1 << rng.u8(..8),
                _ => input[at] = rng.u8(..),
            }
        }
        assert!(std::panic::catch_unwind(|| check(&input)).is_ok(), "variation {number}: {input:?}");
    }
}

#[test]
fn damaged_frames_get_a_well_formed_answer_however_they_are_cut() {
    try_variations(frames::seeds(), 10_000, frames::check);
}

#[test]
fn damaged_amqp_0_9_1_frames_get_a_well_formed_answer_however_they_are_cut() {
    try_variations(frames091::seeds(), 20_000, frames091::check);
}

#[test]
fn frames_and_calls_in_any_order_keep_the_engines_books_right() {
    try_variations(engine::seeds(), 1000, engine::check);
}

#[test]
fn any_selector_is_refused_or_obeys_logic() {
    try_variations(selectors::seeds(), 10_000, selectors::check);
}

#[test]
fn a_changed_log_is_reported_or_reads_the_same() {
    try_variations(recovery::seeds(), 1000, recovery::check);
}
