//! Writes what a broker pod sees onto its Kubernetes resources, as `status.live`, and what destroys or moves their
//! messages as Events.
//!
//! ```text
//! sample() ─▶ schedule: what changed, and what is next ───▶ server-side apply ─▶ API server
//!                ▲                                               │
//!                └────────────────── outcome ────────────────────┘
//! ```
//!
//! Nothing here can hold the broker up: while the API server is away, only the reports wait.

mod bounds;
mod connect;
mod events;
mod schedule;

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use moorline_model::admin::LiveReport;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::bounds::{CONCURRENT_WRITES, MAX_ATTEMPTS_PER_WRITE, ROUND_INTERVAL, WRITE_TIMEOUT};
pub use crate::connect::Error;
use crate::connect::{FIELD_MANAGER, client};
pub use crate::events::Events;
use crate::schedule::Schedule;

/// Calls `sample` about once a second, forever, and writes what changed. It fails only at the start, outside a pod.
pub async fn report(sample: impl AsyncFn() -> Vec<LiveReport>) -> Result<Infallible, Error> {
    let (client, mut schedule) = (client()?, Schedule::default());
    let mut rounds = interval(ROUND_INTERVAL);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut failing = false;
    loop {
        rounds.tick().await;
        let due = schedule.next_round(sample().await);
        let sampled_at = Time(Timestamp::now());
        let writes = stream::iter(due).map(|report| async { (write(&client, &report, &sampled_at).await, report) });
        let mut writes = writes.buffer_unordered(CONCURRENT_WRITES);
        while let Some((outcome, report)) = writes.next().await {
            match &outcome {
                Err(error) if !failing => {
                    tracing::warn!(resource = %report.key, error, "cannot write status; retrying")
                }
                Ok(()) if failing => tracing::info!("writing status again"),
                _ => {}
            }
            failing = outcome.is_err();
            schedule.record(report, outcome.is_ok());
        }
    }
}

async fn write(client: &Client, report: &LiveReport, sampled_at: &Time) -> Result<(), String> {
    match timeout(WRITE_TIMEOUT, apply(client, report, sampled_at)).await {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err(format!("the API server gave no answer in {WRITE_TIMEOUT:?}")),
    }
}

/// The API server does not check a UID in a status patch. So this checks it, and makes the patch depend on the version
/// that it checked. A resource that is gone or replaced has nothing left to report.
async fn apply(client: &Client, LiveReport { key, uid, live }: &LiveReport, sampled_at: &Time) -> kube::Result<()> {
    let resource = moorline_crds::api_resource(key.kind);
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, &resource);
    let mut live = json!(live);
    let mut attempts = 0;
    while let Some(current) = api.get_opt(&key.name).await?.filter(|current| current.metadata.uid == *uid) {
        // After a restart or a change of leader, most resources already have their figures.
        let stored = &current.data["status"]["live"];
        live["sampledAt"] = stored["sampledAt"].clone();
        if *stored == live {
            break;
        }
        live["sampledAt"] = json!(sampled_at);
        let patch = Patch::Apply(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": key.name, "resourceVersion": current.metadata.resource_version},
            "status": {"live": live},
        }));
        attempts += 1;
        match api.patch_status(&key.name, &PatchParams::apply(FIELD_MANAGER).force(), &patch).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && attempts < MAX_ATTEMPTS_PER_WRITE => {}
            Err(kube::Error::Api(status)) if status.is_not_found() => break,
            outcome => return outcome.map(drop),
        }
    }
    Ok(())
}
