//! A replaced password logs in on every pod for its overlap and no longer, whatever happens to the pods meanwhile.

use std::ops::Range;
use std::time::Duration;

use futures_util::FutureExt;
use moorline_model::{Resource, Verifier};
use serde_json::json;
use tokio::time::sleep;

use super::cluster::{TestCluster, on_seeded_cluster};
use crate::CLOCK_SKEW;
use crate::Node;
use crate::amqp::Login;
use crate::brokers::resources::{profile, queue};
use crate::verdict::{Verdict, demand};

const OVERLAP: Duration = Duration::from_secs(20);
/// The profile has these in turn. Only the second is to overlap with the third.
const PASSWORDS: [&str; 3] = ["first", "second", "third"];
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Fault {
    CoordinatorDiesDuringTheChange,
    CoordinatorDiesAfterTheChange,
    PodIsDownDuringTheChange,
    AllPodsRestart,
    VolumeIsLost,
}

struct Probe {
    node: Node,
    time: Range<Duration>,
    /// For each of `PASSWORDS`.
    admitted: [bool; 3],
}

#[derive(Default)]
struct History {
    /// From the first request for the last password to the answer.
    change: Range<Duration>,
    probes: Vec<Probe>,
}

/// One pod's clock starts the overlap and another's ends it, so either answer is right within their skew.
fn check(history: &History) -> Verdict {
    let (holds_until, over_by) =
        (history.change.start + OVERLAP - CLOCK_SKEW, history.change.end + OVERLAP + CLOCK_SKEW);
    let (is_during, is_after) = (|it: &Probe| it.time.end < holds_until, |it: &Probe| it.time.start > over_by);
    for probe in &history.probes {
        let [oldest, replaced, current] = probe.admitted;
        let place = format!("pod {} at {:?}", probe.node, probe.time.start);
        demand!(current, "the current password was refused: {place}");
        demand!(!oldest, "a password that was replaced twice logged in: {place}");
        demand!(replaced || !is_during(probe), "the replaced password was refused within its overlap: {place}");
        demand!(!replaced || !is_after(probe), "the replaced password outlived its overlap: {place}");
    }
    demand!(history.probes.iter().any(is_during), "the cluster was not whole again within the overlap");
    demand!(history.probes.iter().any(is_after), "no login was tried after the overlap");
    Ok(())
}

/// A new `revision` changes the profile, but not its password.
fn resources(password: &str, overlap: Duration, revision: usize) -> Vec<Resource> {
    let spec = json!({
        "password": Verifier::new(password.as_bytes(), b"shop"),
        "passwordOverlapMs": overlap.as_millis() as u64,
        "limits": {"maxLinks": 100 + revision},
    });
    vec![profile("shop", spec), queue("orders", json!({}))]
}

async fn probe(cluster: &TestCluster, node: Node) -> Probe {
    let (start, mut admitted) = (cluster.now(), [false; 3]);
    for (password, admitted) in PASSWORDS.into_iter().zip(&mut admitted) {
        *admitted = cluster.connect_to(node, Login::new("shop").password(password)).await.is_ok();
    }
    Probe { node, time: start..cluster.now(), admitted }
}

/// Changes the password around the fault, and then tries every password on every pod until the overlap is over.
fn run(fault: Fault, seed: u64, overlap: Duration) -> Verdict {
    let mut history = History::default();
    on_seeded_cluster(seed, 3, resources(PASSWORDS[0], overlap, 0), async |cluster| {
        cluster.declare(resources(PASSWORDS[1], overlap, 0)).await;
        let ([coordinator, other, _], last) = (cluster.coordinator_and_others(), resources(PASSWORDS[2], overlap, 0));
        let start = cluster.now();
        match fault {
            Fault::CoordinatorDiesDuringTheChange => {
                // The first poll sends the request.
                cluster.declare(last.clone()).now_or_never();
                sleep(Duration::from_millis(fastrand::u64(1..15))).await;
                cluster.kill(coordinator);
            }
            Fault::PodIsDownDuringTheChange => cluster.kill(other),
            _ => {}
        }
        cluster.declare(last).await;
        history.change = start..cluster.now();
        match fault {
            Fault::CoordinatorDiesAfterTheChange => cluster.kill(coordinator),
            Fault::AllPodsRestart => (0..3).for_each(|node| cluster.kill(node)),
            Fault::VolumeIsLost => cluster.lose_volume(other),
            _ => {}
        }
        cluster.start(&[0, 1, 2]).await;

        // Edits must neither end the overlap nor start it again.
        let end = history.change.end + OVERLAP + CLOCK_SKEW;
        while history.probes.last().is_none_or(|probe| probe.time.start <= end + PROBE_INTERVAL) {
            cluster.declare(resources(PASSWORDS[2], overlap, history.probes.len())).await;
            for node in 0..3 {
                history.probes.push(probe(cluster, node).await);
            }
            sleep(PROBE_INTERVAL).await;
        }
        Ok(())
    });
    check(&history)
}

#[test]
fn a_replaced_password_overlaps_on_every_pod_across_each_fault() {
    let faults = [
        Fault::CoordinatorDiesDuringTheChange,
        Fault::CoordinatorDiesAfterTheChange,
        Fault::PodIsDownDuringTheChange,
        Fault::AllPodsRestart,
        Fault::VolumeIsLost,
    ];
    for (seed, fault) in (0..).zip(faults) {
        assert_eq!(run(fault, seed, OVERLAP), Ok(()), "{fault:?}");
    }
}

#[test]
fn an_overlap_that_is_too_short_or_too_long_is_reported() {
    for (overlap, report) in [(OVERLAP / 2, "refused within its overlap"), (OVERLAP * 2, "outlived its overlap")] {
        let violation = run(Fault::AllPodsRestart, 0, overlap).unwrap_err();
        assert!(violation.contains(report), "{violation}");
    }
}
