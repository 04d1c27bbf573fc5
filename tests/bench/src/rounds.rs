//! Runs the scenarios round by round. The brokers take turns, so that a machine that changes pace affects both.

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use crate::brokers::{Launcher, MEMBERS, RabbitMq, await_rest};
use crate::report::{PEER, Reading, Report};
use crate::scenarios::{Programs, Scenario};

pub struct Rounds {
    pub launcher: Launcher,
    pub programs: Programs,
    /// A conda environment that holds it.
    pub rabbitmq: Option<PathBuf>,
    /// Where the report is saved after each scenario.
    pub output: Option<PathBuf>,
    pub report: Report,
}

impl Rounds {
    pub fn run(&mut self, scenarios: &[Scenario], rounds: u32) -> Result<()> {
        let (clustered, single): (Vec<_>, Vec<_>) = scenarios.iter().partition(|each| each.compares_clusters());
        let mut compared: Vec<Scenario> = single.iter().copied().filter(|each: &Scenario| each.is_compared()).collect();
        compared.sort_by_key(|scenario| scenario.turn());

        for round in 1..=rounds {
            for &scenario in single.iter().filter(|scenario| round == 1 || !scenario.runs_once()) {
                self.on_moorline(scenario, round)?;
            }
            // A node that has just held a million messages is not the one to take a rate from.
            for sharing in compared.split_inclusive(|&scenario| scenario == Scenario::Backlog) {
                if let Some(rabbitmq) = self.start_rabbitmq(1, sharing) {
                    sharing.iter().try_for_each(|&scenario| self.on_rabbitmq(&rabbitmq, scenario, round))?;
                }
            }
        }

        // A cluster of RabbitMQ takes long to start, so it serves every round, and idles during Moorline's turns.
        let rabbitmq = self.start_rabbitmq(MEMBERS, &clustered);
        for round in 1..=rounds {
            for &scenario in &clustered {
                rabbitmq.iter().try_for_each(|rabbitmq| self.on_rabbitmq(rabbitmq, scenario, round))?;
                self.on_moorline(scenario, round)?;
            }
        }
        Ok(())
    }

    fn on_moorline(&mut self, scenario: Scenario, round: u32) -> Result<()> {
        self.record(scenario, round, "Moorline", |this| {
            scenario.on_moorline(&this.launcher, &this.programs, this.report.scale)
        })
    }

    fn on_rabbitmq(&mut self, rabbitmq: &RabbitMq, scenario: Scenario, round: u32) -> Result<()> {
        self.record(scenario, round, PEER, |this| {
            let readings = scenario.on(rabbitmq, &this.programs, this.report.scale)?;
            await_rest(rabbitmq)?;
            Ok(readings.into_iter().map(|reading| reading.into_baseline(PEER)).collect())
        })
    }

    /// `None` if there is none to start, nothing for it to do, or it fails.
    fn start_rabbitmq(&mut self, nodes: usize, scenarios: &[Scenario]) -> Option<RabbitMq> {
        let (environment, &first) = self.rabbitmq.as_ref().zip(scenarios.first())?;
        eprintln!("Starting {PEER}, nodes: {nodes}");
        let started = RabbitMq::start(environment, &self.launcher.data_dir, nodes);
        let started = started.and_then(|rabbitmq| await_rest(&rabbitmq).map(|()| rabbitmq));
        let rabbitmq = started.map_err(|error| self.fail(first, &format!("starting {PEER}"), &error)).ok()?;
        self.report.peer_version = rabbitmq.version();
        Some(rabbitmq)
    }

    /// A scenario that fails is noted, and the others go on.
    fn record(
        &mut self,
        scenario: Scenario,
        round: u32,
        broker: &str,
        measure: impl FnOnce(&Self) -> Result<Vec<Reading>>,
    ) -> Result<()> {
        // The file system finishes deleting the last broker's data now, and not during this one's syncs.
        File::open(&self.launcher.data_dir)?.sync_all()?;
        let (name, started) = (format!("{scenario} on {broker}, round {round}"), Instant::now());
        eprintln!("{name}");
        match measure(self) {
            Ok(readings) => {
                for reading in readings {
                    eprintln!("  {}", reading.line());
                    self.report.add(scenario, reading);
                }
            }
            Err(error) => self.fail(scenario, &name, &error),
        }
        eprintln!("  took {:.1} s", started.elapsed().as_secs_f64());
        self.output.iter().try_for_each(|folder| self.report.save(folder))
    }

    fn fail(&mut self, scenario: Scenario, what: &str, error: &anyhow::Error) {
        eprintln!("  FAILED: {error:#}");
        let cause = format!("{error:#}");
        self.report.failures.push((scenario, format!("{what}: {}", cause.lines().next().unwrap_or_default())));
    }
}
