//! Watches a broker that has a limit on its memory: through some work beside a bystander, and after a restart.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

use super::probe::{BYSTANDER_QUEUE, Failures, with_bystander};
use crate::brokers::{Broker, Launcher, Moorline, await_rest};
use crate::limits::{MEMORY_LIMIT_MIB, PROBE_INTERVAL};
use crate::report::{Goal, Reading, Unit};

pub struct Trial {
    pub launcher: Launcher,
    pub failures: Failures,
    subject: String,
    resident_mib: f64,
    anonymous_mib: f64,
    restarted_mib: Option<f64>,
    longest_confirm_ms: Option<f64>,
}

impl Trial {
    pub fn new(launcher: &Launcher, subject: String, worker_threads: Option<u32>) -> Self {
        let launcher = launcher.confined(worker_threads);
        let subject = if launcher.has_cgroup() { subject } else { format!("{subject} (no cgroup)") };
        let (failures, resident_mib, anonymous_mib, restarted_mib, longest_confirm_ms) = Default::default();
        Self { launcher, failures, subject, resident_mib, anonymous_mib, restarted_mib, longest_confirm_ms }
    }

    pub fn start(&self) -> Result<Moorline> {
        let broker = self.launcher.start()?;
        broker.durable_queue(BYSTANDER_QUEUE).map(|_| broker)
    }

    /// Runs `work` on a new broker, kills that, and runs `check` on its successor.
    pub fn run(
        mut self,
        work: impl FnOnce(&Moorline) -> Result<()>,
        check: impl FnOnce(&Moorline) -> Result<()>,
    ) -> Result<Vec<Reading>> {
        let broker = self.start()?;
        let has_worked = self.watch(&broker, || work(&broker));
        self.restart(broker, |broker| if has_worked { check(broker) } else { Ok(()) });
        Ok(self.readings())
    }

    /// Says whether `work` succeeded. Memory is read all along, since a process that is killed takes its peak with it.
    pub fn watch(&mut self, broker: &Moorline, work: impl FnOnce() -> Result<()>) -> bool {
        let (process, is_done) = (broker.process(), AtomicBool::new(false));
        let (outcome, confirms) = std::thread::scope(|scope| {
            scope.spawn(|| {
                while let (Ok(resident), Ok(anonymous)) = (process.peak_mib(), process.anonymous_mib()) {
                    (self.resident_mib, self.anonymous_mib) =
                        (self.resident_mib.max(resident), self.anonymous_mib.max(anonymous));
                    if is_done.load(Ordering::Relaxed) {
                        break;
                    }
                    std::thread::sleep(PROBE_INTERVAL);
                }
            });
            let outcomes = with_bystander(broker, work);
            is_done.store(true, Ordering::Relaxed);
            outcomes
        });
        if let Some(confirms) = self.failures.note(confirms) {
            self.longest_confirm_ms = Some(confirms.longest_ms(None).max(self.longest_confirm_ms.unwrap_or(0.0)));
        }
        self.failures.note(outcome).is_some()
    }

    pub fn restart(&mut self, broker: Moorline, check: impl FnOnce(&Moorline) -> Result<()>) {
        let restarted = self.launcher.restart_after_kill(broker).context("restart");
        let Some((broker, _)) = self.failures.note(restarted) else { return };
        let (checked, confirms) = with_bystander(&broker, || check(&broker).and_then(|()| await_rest(&broker)));
        self.failures.note(checked.and(confirms).context("after the restart"));
        self.restarted_mib = broker.process().peak_mib().ok();
    }

    pub fn readings(&self) -> Vec<Reading> {
        let label = |what| format!("{}: {what}", self.subject);
        let memory =
            |what, mib: f64| Reading::new(label(what), Unit::Mebibytes, mib).goal(Goal::Under(MEMORY_LIMIT_MIB as f64));
        let readings = [
            Some(memory("peak memory", self.resident_mib).against("anonymous", self.anonymous_mib)),
            self.restarted_mib.map(|mib| memory("peak after a restart", mib)),
            self.longest_confirm_ms
                .map(|ms| Reading::new(label("a bystander's longest confirm"), Unit::Milliseconds, ms)),
            Some(self.failures.reading(&self.subject)),
        ];
        readings.into_iter().flatten().collect()
    }
}
