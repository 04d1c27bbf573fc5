//! Runs the seeds that `tests/simulate` names, or the quick ones.

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use crate::hooks;
use crate::scenario::{QUICK_SEEDS, Scenario};

/// With `MOORLINE_REPLAY`, it prints what the pods log.
#[test]
fn seeds_keep_every_promise() {
    let chosen = std::env::var("MOORLINE_SEED").map(|seed| seed.parse().expect("MOORLINE_SEED is a number"));
    let _log = std::env::var_os("MOORLINE_REPLAY").map(|_| {
        let usual = |_| "moorline=info".into();
        let place: fn(&mut Writer) -> std::fmt::Result = |out| out.write_str(&hooks::place());
        let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(usual));
        tracing::subscriber::set_default(log.with_timer(place).with_ansi(false).finish())
    });
    for seed in chosen.map_or(QUICK_SEEDS.to_vec(), |seed| vec![seed]) {
        let outcome = Scenario::of(seed).run();
        println!("{outcome}");
        assert!(outcome.verdict.is_ok(), "replay it with tests/simulate {seed}");
    }
}
