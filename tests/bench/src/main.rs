//! Measures Moorline beside RabbitMQ. `tests/benchmark` builds and runs it.
//!
//! ```text
//! rounds ─▶ scenarios ─▶ brokers: start, declare, read /proc
//!   │           └──────▶ load: produce, consume, check ─▶ amqp, amqp091: frames on a socket
//!   └─────▶ report: tables, chart, the manual's page
//! ```
//!
//! It shares no code with the broker, so a fault or a slowdown there cannot hide itself here. Only
//! `brokers/single_entries.rs` uses the log, to prepare a data folder.

mod amqp;
mod amqp091;
mod brokers;
mod limits;
mod load;
mod machine;
mod report;
mod rounds;
mod scenarios;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::brokers::Launcher;
use crate::report::{Docs, Part, Report};
use crate::rounds::Rounds;
use crate::scenarios::{Programs, Scale, Scenario};

/// Runs each scenario on loopback and prints Markdown tables of medians. Fails if a message is lost, repeated,
/// reordered, altered or refused.
#[derive(Parser)]
struct Options {
    /// The scenarios to run [default: all but soak]
    scenarios: Vec<Scenario>,
    /// Runs every scenario of one table. It may be given more than once
    #[arg(long)]
    part: Vec<Part>,
    /// Prints the names of the chosen scenarios, and runs none
    #[arg(long)]
    list: bool,
    /// The broker's binary
    #[arg(long)]
    moorline: PathBuf,
    /// Another binary of the broker, which the scenario plain compares with
    #[arg(long)]
    earlier: Option<PathBuf>,
    /// A conda environment that holds RabbitMQ. Without it, only Moorline is measured
    #[arg(long)]
    rabbitmq: Option<PathBuf>,
    /// A Python that has Qpid Proton
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// A folder for the brokers' data, on the disk to measure
    #[arg(long)]
    data_dir: PathBuf,
    /// How often to run each scenario
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Multiplies durations and counts. Goals are judged only at 1
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// A folder in which the tables and the chart are saved after each scenario
    #[arg(long)]
    output: Option<PathBuf>,
    /// The manual's folder. The tables of the parts that ran whole, and the chart, replace those in it
    #[arg(long)]
    docs: Option<PathBuf>,
    /// A command that runs during each of Moorline's measurements, and is then interrupted. The shell gives it the
    /// broker's processes as $PIDS, with commas, and the measurement's number as $N
    #[arg(long)]
    profiler: Option<String>,
}

impl Options {
    fn chose(&self, scenario: Scenario) -> bool {
        let all = self.scenarios.is_empty() && self.part.is_empty();
        (all && scenario != Scenario::Soak)
            || self.scenarios.contains(&scenario)
            || self.part.contains(&scenario.part())
    }

    fn docs(&self) -> Result<Option<Docs>> {
        let Some(folder) = &self.docs else { return Ok(None) };
        let is_whole =
            |part: &Part| Scenario::value_variants().iter().all(|&each| each.part() != *part || self.chose(each));
        let parts: Vec<_> = Part::value_variants().iter().copied().filter(is_whole).collect();
        ensure!(!parts.is_empty(), "the manual takes only whole tables: name no scenario, or use --part");
        let compares = Scenario::value_variants().iter().any(|each| parts.contains(&each.part()) && each.is_compared());
        ensure!(self.rabbitmq.is_some() || !compares, "the manual's tables need RabbitMQ's figures too");
        Docs::open(folder.clone(), parts).map(Some)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(options.scale > 0.0 && options.scale <= 100.0, "--scale must be above 0 and at most 100");
    let scenarios: Vec<_> = Scenario::value_variants().iter().copied().filter(|&each| options.chose(each)).collect();
    let docs = options.docs()?;
    if options.list {
        scenarios.iter().for_each(|scenario| println!("{scenario}"));
        return Ok(());
    }
    for folder in options.output.iter().chain([&options.data_dir]) {
        fs::create_dir_all(folder).with_context(|| format!("create {}", folder.display()))?;
    }

    let (machine, scale) = (machine::describe(&options.data_dir)?, Scale(options.scale));
    let mut rounds = Rounds {
        launcher: Launcher::new(options.moorline, options.data_dir, options.profiler).with_earlier(options.earlier),
        programs: Programs {
            folder: PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("clients"),
            python: options.python,
        },
        rabbitmq: options.rabbitmq,
        output: options.output,
        report: Report { machine, peer_version: None, scale, rows: Vec::new(), failures: Vec::new() },
    };
    let finished = rounds.run(&scenarios, options.rounds);
    print!("{}", rounds.report.markdown());
    finished?;
    docs.iter().try_for_each(|docs| docs.write(&rounds.report))?;
    ensure!(rounds.report.failures.is_empty(), "{} of the measurements failed", rounds.report.failures.len());
    Ok(())
}
