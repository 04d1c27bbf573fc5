//! Measures Moorline beside RabbitMQ. `tests/benchmark` builds and runs it.
//!
//! ```text
//! scenarios ─▶ brokers: start, declare, read /proc ─▶ table
//!     └──────▶ load: produce, consume, check ─▶ amqp: frames on a socket
//! ```
//!
//! It shares no code with the broker, so a fault or a slowdown there cannot hide itself here.

mod amqp;
mod brokers;
mod limits;
mod load;
mod scenarios;
mod table;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::brokers::{Moorline, RabbitMq};
use crate::scenarios::{Scale, Scenario};
use crate::table::Table;

/// Runs each scenario on loopback and prints a Markdown table of medians. Fails if a message is lost, repeated,
/// reordered, altered or refused.
#[derive(Parser)]
struct Options {
    /// The scenarios to run [default: all]
    scenarios: Vec<Scenario>,
    /// The broker's binary
    #[arg(long)]
    moorline: PathBuf,
    /// A conda environment that holds RabbitMQ. Without it, only Moorline is measured
    #[arg(long)]
    rabbitmq: Option<PathBuf>,
    /// A folder for the brokers' data, on the disk to measure
    #[arg(long)]
    data_dir: PathBuf,
    /// How often to run each scenario
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Multiplies durations and counts. Goals are judged only at 1
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
}

fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(options.scale > 0.0 && options.scale <= 100.0, "--scale must be above 0 and at most 100");
    let scale = Scale(options.scale);
    let chosen = |scenario: &&Scenario| options.scenarios.is_empty() || options.scenarios.contains(scenario);
    let scenarios: Vec<_> = Scenario::value_variants().iter().filter(chosen).collect();
    let mut table = Table::default();
    let mut setting = format!("Medians of {} on {} cores", options.rounds, std::thread::available_parallelism()?);
    let mut peer_version = None;

    // The brokers take turns, so that a machine that changes pace affects both.
    for round in 1..=options.rounds {
        for scenario in &scenarios {
            eprintln!("Round {round}, Moorline: {scenario}");
            let start = || Moorline::start(&options.moorline, &options.data_dir);
            let readings = scenario.on_moorline(&start, scale).with_context(|| format!("{scenario} on Moorline"))?;
            table.add(readings);
        }
        let compared: Vec<_> = scenarios.iter().filter_map(|scenario| Some((scenario, scenario.compared()?))).collect();
        if let Some(environment) = options.rabbitmq.as_ref().filter(|_| !compared.is_empty()) {
            let rabbitmq = RabbitMq::start(environment, &options.data_dir)?;
            peer_version = rabbitmq.version();
            for (scenario, run) in compared {
                eprintln!("Round {round}, RabbitMQ: {scenario}");
                table.add_baselines(
                    "RabbitMQ",
                    run(&rabbitmq, scale).with_context(|| format!("{scenario} on RabbitMQ"))?,
                );
            }
        }
    }

    setting.extend(peer_version.map(|version| format!(", beside RabbitMQ {version}")));
    setting.extend((!scale.is_full()).then(|| format!(", at scale {}", options.scale)));
    print!("{setting}.\n\n{}", table.markdown(scale.is_full()));
    Ok(())
}
