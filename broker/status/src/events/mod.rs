//! Writes an Event for each audit record that destroyed or moved messages.

mod pending;

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use moorline_model::audit::Record;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};

use self::pending::{Draft, Pending};
use crate::bounds::{CONCURRENT_WRITES, MAX_EVENT_NAME_PREFIX_BYTES, ROUND_INTERVAL, WRITE_TIMEOUT};
use crate::connect::{Error, FIELD_MANAGER, client};

/// The Events that wait to be written.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Pending>>);

impl Events {
    /// It never waits.
    pub fn add(&self, record: Record) {
        if !record.resources.is_empty() {
            self.0.lock().add(record, Timestamp::now());
        }
    }

    /// Runs forever. It fails only at the start, outside a pod.
    pub async fn write(self) -> Result<Infallible, Error> {
        let client = client()?;
        loop {
            sleep(ROUND_INTERVAL).await;
            let due = self.0.lock().next_round();
            let writes = stream::iter(due).map(|draft| async { (is_settled(&client, &draft).await, draft) });
            let mut writes = writes.buffer_unordered(CONCURRENT_WRITES);
            while let Some((is_settled, draft)) = writes.next().await {
                if !is_settled {
                    self.0.lock().put_back(draft);
                }
            }
        }
    }
}

/// False if it has to be tried again.
async fn is_settled(client: &Client, draft: &Draft) -> bool {
    let Draft { resource: (key, uid), first, last, .. } = draft;
    let resource = moorline_crds::api_resource(key.kind);
    let prefix = key.name[..key.name.floor_char_boundary(MAX_EVENT_NAME_PREFIX_BYTES)].trim_end_matches(['.', '-']);
    let event = json!({
        // The same on every try, so that one whose answer was lost is not written twice.
        "metadata": {"name": format!("{prefix}.{:x}", first.as_nanosecond() + i128::from(draft.serial))},
        "involvedObject": {
            "apiVersion": resource.api_version, "kind": resource.kind, "namespace": key.namespace, "name": key.name, "uid": uid,
        },
        "type": if draft.destroys() { "Warning" } else { "Normal" },
        "reason": draft.reason,
        "message": draft.message(),
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": Time(*first),
        "lastTimestamp": Time(*last),
        "count": draft.records,
    });
    let event: Event = serde_json::from_value(event).expect("this is an Event");
    let api = Api::namespaced(client.clone(), &key.namespace);
    match timeout(WRITE_TIMEOUT, api.create(&PostParams::default(), &event)).await {
        Ok(Ok(_)) => true,
        Ok(Err(kube::Error::Api(status))) if status.is_already_exists() => true,
        // A quota, or a namespace that is going, would refuse it again.
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 403 | 404 | 422) => {
            tracing::warn!(resource = %key, error = status.message, "cannot write an Event");
            true
        }
        Ok(Err(_)) | Err(_) => false,
    }
}
