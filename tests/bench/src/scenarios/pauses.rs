//! How long a queue's confirms wait while a deep queue of the same group is worked on, on three pods.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Scale;
use super::memory::Gaps;
use super::probe::{BYSTANDER_QUEUE, Failures, with_bystander};
use crate::amqp::Link;
use crate::brokers::{BACKLOG_QUEUE, Broker, FLOWING_QUEUE, Launcher, MEMBERS, Moorline, Pods, Signal};
use crate::limits::{PROBE_INTERVAL, SILENCE};
use crate::load::{Key, Load, Manner, Messages};
use crate::machine;
use crate::report::{Goal, Reading, Unit, thousands};

const ALLOWANCE_MS: f64 = 100.0;
/// How long the bystander goes on after each step, for what the broker does later.
const AFTERMATH: Duration = Duration::from_secs(3);
/// Nothing asks for a snapshot, so another queue writes 160 MB of log at a steady rate, which is worth several.
const BALLAST_TIME: Duration = Duration::from_secs(10);
const BALLAST_PER_SECOND: u32 = 250;
const BALLAST_BYTES: usize = 64_000;

pub fn pauses(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (pods, gaps) = (Pods::start(launcher)?, Gaps::new(scale));
    pods.0[0].declare(&[BYSTANDER_QUEUE, BACKLOG_QUEUE, FLOWING_QUEUE].map(|name| (name.into(), &[][..])))?;
    let group = pods.0[0].queue(BYSTANDER_QUEUE)?["group"].clone();
    ensure!(pods.0[0].queue(BACKLOG_QUEUE)?["group"] == group, "the queues are in different groups");
    let node = pods.leader_of(BYSTANDER_QUEUE)?;
    let [leader, near, far] = [0, 1, 2].map(|step| &pods.0[(node + step) % MEMBERS]);

    let aftermath = || sleep(AFTERMATH.mul_f64(scale.0));

    gaps.fill(leader)?;
    let (subject, mut failures) = (format!("Beside {} with gaps", thousands(gaps.count)), Failures::default());
    let mut readings = Vec::new();
    // A step may say from when the wait counts.
    let mut measure = |what: &str, step: &dyn Fn() -> Result<Option<Instant>>| {
        let work = || with_bystander(near, || step().inspect(|_| aftermath()).context(what.to_owned()));
        let Some(((from, confirms), sync_ms)) = failures.note(machine::with_longest_sync_ms(&launcher.data_dir, work))
        else {
            return;
        };
        if let Some((from, confirms)) = failures.note(from).zip(failures.note(confirms)) {
            let reading = Reading::new(
                format!("{subject}: longest confirm, {what}"),
                Unit::Milliseconds,
                confirms.longest_ms(from),
            );
            readings.push(reading.against("the longest sync", sync_ms).goal(Goal::Under(ALLOWANCE_MS + sync_ms)));
        }
    };

    measure("while a selector makes the gaps", &|| gaps.take_even(leader).map(|()| None));
    measure("during snapshots", &|| {
        let ballast = Messages::sized(BALLAST_BYTES, true, Key::None);
        let load = Load::new(leader, &ballast).consumers(&[Link::receiver("ballast", FLOWING_QUEUE)])?;
        let load = load.manner(Manner::steady(BALLAST_PER_SECOND)).producer(Some(FLOWING_QUEUE))?;
        load.run(scale.time(BALLAST_TIME)).map(|_| None)
    });
    measure("during a backup", &|| {
        // A backup belongs on another machine. Syncing it to the pods' disk would hold up their syncs.
        let elsewhere = tempfile::tempdir_in("/dev/shm")?;
        launcher.run_command(leader, &["backup", &elsewhere.path().join("backup").to_string_lossy()]).map(|()| None)
    });
    measure("once a new leader is in place", &|| {
        let old = leader_in_view(near, &group)?;
        ensure!(old == format!("moorline-{node}"), "the leader changed with no fault");
        leader.process().signal(Signal::Kill)?;
        // Each is asked by a thread of its own, since the new leader may be too busy to answer.
        let elected = std::thread::scope(|scope| {
            let watchers = [near, far].map(|pod| scope.spawn(|| await_new_leader(pod, &group, &old)));
            watchers.into_iter().filter_map(|watcher| watcher.join().expect("asking does not panic").ok()).min()
        });
        let elected = elected.context("no pod took the group over")?;
        gaps.check_rest(near).map(|()| Some(elected))
    });
    measure("during a purge", &|| {
        near.purge(BACKLOG_QUEUE)?;
        near.await_depth(BACKLOG_QUEUE, 0).map(|()| None)
    });
    readings.push(failures.reading(&subject));
    Ok(readings)
}

fn leader_in_view(pod: &Moorline, group: &Value) -> Result<Value> {
    let view = pod.get("cluster")?;
    let found = view["groups"].as_array().into_iter().flatten().find(|each| each["id"] == *group);
    Ok(found.context("the cluster's view lacks the group")?["leader"].clone())
}

fn await_new_leader(pod: &Moorline, group: &Value, old: &Value) -> Result<Instant> {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        let leader = leader_in_view(pod, group)?;
        if leader.is_string() && leader != *old {
            return Ok(asked);
        }
        ensure!(started.elapsed() < SILENCE, "there is no new leader");
        sleep(PROBE_INTERVAL);
    }
}
