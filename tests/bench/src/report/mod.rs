//! Gathers the rounds' readings into Markdown tables of medians, and a chart.

mod chart;
mod docs;
mod reading;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

pub use self::docs::Docs;
pub use self::reading::{Goal, Reading, Sample, Unit, thousands};
use crate::scenarios::{Scale, Scenario};

pub const PEER: &str = "RabbitMQ";
const CHART_FILE: &str = "performance.svg";
const TABLES_FILE: &str = "results.md";

/// Each has a table of its own.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// Rates, latency and memory beside RabbitMQ, with the chart
    Speed,
    /// Clients that do not batch, beside RabbitMQ
    Clients,
    /// Both brokers on AMQP 0-9-1
    #[value(name = "0-9-1")]
    Amqp091,
    /// Streams beside RabbitMQ's, a deep one, and what it costs a queue
    Streams,
    /// Deep queues, many queues and fairness
    Growth,
    /// What routing, failover, delays, connections and TLS cost
    Features,
    /// What groups and deduplication cost
    Keys,
    /// Memory under a limit, pauses, and costs that must not grow
    Bounds,
    /// Memory over an hour. It runs only when it is named
    Soak,
}

pub struct Report {
    pub machine: String,
    pub peer_version: Option<String>,
    pub scale: Scale,
    /// In the order of the scenarios.
    pub rows: Vec<(Scenario, Reading)>,
    pub failures: Vec<(Scenario, String)>,
}

impl Report {
    pub fn add(&mut self, scenario: Scenario, reading: Reading) {
        match self.rows.iter_mut().find(|(_, row)| row.label == reading.label) {
            Some((_, row)) => row.merge(reading),
            None => self.rows.push((scenario, reading)),
        }
        self.rows.sort_by_key(|(scenario, _)| *scenario);
    }

    pub fn markdown(&self) -> String {
        Part::value_variants().iter().filter_map(|&part| self.part(part)).collect::<Vec<_>>().join("\n")
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let files = [(TABLES_FILE, Some(self.markdown())), (CHART_FILE, self.chart())];
        for (name, contents) in files {
            let path = folder.join(name);
            let saved = match contents {
                Some(contents) => fs::write(&path, contents),
                // An earlier run's chart would pass for this one's.
                None if path.exists() => fs::remove_file(&path),
                None => Ok(()),
            };
            saved.with_context(|| format!("write {}", path.display()))?;
        }
        Ok(())
    }

    fn readings(&self, part: Part) -> impl Iterator<Item = &Reading> {
        self.rows.iter().filter(move |(scenario, _)| scenario.part() == part).map(|(_, reading)| reading)
    }

    fn chart(&self) -> Option<String> {
        chart::draw(self.readings(Part::Speed), &[self.rounds(Part::Speed), self.machine.clone()])
    }

    fn rounds(&self, part: Part) -> String {
        let mut text = match self.readings(part).map(|reading| reading.samples.len()).max().unwrap_or(0) {
            0 | 1 => "One round".into(),
            rounds => format!("Medians of {rounds} rounds"),
        };
        let is_compared = self.readings(part).any(|reading| reading.baseline_name == PEER);
        let version = self.peer_version.as_ref().filter(|_| is_compared);
        text.extend(version.map(|version| format!(", beside {PEER} {version} in the same run")));
        text.extend((!self.scale.is_full()).then(|| format!(", at scale {}", self.scale.0)));
        text
    }

    /// `None` if nothing of it has run.
    fn part(&self, part: Part) -> Option<String> {
        let failures = self.failures.iter().filter(|(scenario, _)| scenario.part() == part);
        let failures: String = failures.map(|(_, what)| format!("\n**Failed:** {what}\n")).collect();
        let rows: Vec<_> = self.readings(part).map(|reading| reading.cells(self.scale.is_full())).collect();
        if rows.is_empty() {
            return Some(failures).filter(|failures| !failures.is_empty());
        }
        let used: Vec<_> =
            (0..Reading::HEADINGS.len()).filter(|&at| rows.iter().any(|row| row[at].is_some())).collect();
        let line =
            |cells: [&str; 7]| format!("| {} |\n", used.iter().map(|&at| cells[at]).collect::<Vec<_>>().join(" | "));
        let head = line(Reading::HEADINGS) + &line(["---", "--:", "--:", "--:", "---", "--:", "--:"]);
        let body: String =
            rows.iter().map(|row| line(row.each_ref().map(|cell| cell.as_deref().unwrap_or("")))).collect();
        Some(format!("{}.\nThe machine: {}.\n\n{head}{body}{failures}", self.rounds(part), self.machine))
    }
}
