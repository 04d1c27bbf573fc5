//! The Ready condition: what it should say, and writing it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use moorline_crds::{Binding, Broker, Status};
use serde_json::json;

use crate::bounds::MAX_CONDITION_MESSAGE_BYTES;
use crate::names::{FIELD_MANAGER, Name};

const READY: &str = "Ready";

/// Why something is not Ready. The names appear in conditions, and users' alerts match on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Invalid,
    Conflict,
    SecretNotFound,
    BrokerNotFound,
    NamespaceNotAllowed,
    BrokerUnavailable,
    PodNotReady,
    Updating,
    Terminating,
    /// The API server refused a request, or did not answer it.
    ApiError,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotReady {
    pub reason: Reason,
    pub message: String,
}

pub type Verdict = Result<(), NotReady>;

impl Reason {
    pub fn because(self, message: impl Into<String>) -> NotReady {
        NotReady { reason: self, message: message.into() }
    }
}

impl NotReady {
    pub fn api(action: impl std::fmt::Display, error: &kube::Error) -> Self {
        let cause = match error {
            kube::Error::Api(status) => status.message.clone(),
            other => other.to_string(),
        };
        Reason::ApiError.because(format!("cannot {action}: {cause}"))
    }
}

pub fn is_ready(broker: &Broker) -> bool {
    let ready = broker.status.as_ref().and_then(ready_condition);
    ready.is_some_and(|ready| ready.status == "True" && ready.observed_generation == broker.metadata.generation)
}

fn ready_condition(status: &Status) -> Option<&Condition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == READY)
}

/// The operator's part of one object's status.
pub struct Report {
    condition: Condition,
    binding: Option<Binding>,
}

impl Report {
    pub fn new(current: &Status, generation: i64, verdict: &Verdict, binding: Option<Binding>, now: Timestamp) -> Self {
        let (status, reason, message) = match verdict {
            Ok(()) => ("True", READY.into(), "clients can attach"),
            Err(NotReady { reason, message }) => ("False", format!("{reason:?}"), message.as_str()),
        };
        let unchanged = ready_condition(current).filter(|ready| ready.status == status);
        let condition = Condition {
            type_: READY.into(),
            status: status.into(),
            reason,
            message: message[..message.floor_char_boundary(MAX_CONDITION_MESSAGE_BYTES)].into(),
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or(Time(now), |ready| ready.last_transition_time.clone()),
        };
        Self { condition, binding }
    }

    pub fn differs_from(&self, status: &Status, binding: Option<&Binding>) -> bool {
        ready_condition(status) != Some(&self.condition)
            || status.observed_generation != self.condition.observed_generation
            || binding != self.binding.as_ref()
    }

    /// False if it has to be tried again. The API server checks no UID in a status patch, so `resource_version` is
    /// what keeps a report off a successor of the same name.
    pub async fn write(&self, client: &Client, resource: &ApiResource, name: &Name, resource_version: &str) -> bool {
        let mut status =
            json!({"observedGeneration": self.condition.observed_generation, "conditions": [self.condition]});
        if let Some(binding) = &self.binding {
            status["binding"] = json!(binding);
        }
        let patch = Patch::Apply(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": name.name, "resourceVersion": resource_version},
            "status": status,
        }));
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &name.namespace, resource);
        let (kind, Condition { reason, message, .. }) = (&resource.kind, &self.condition);
        match api.patch_status(&name.name, &PatchParams::apply(FIELD_MANAGER).force(), &patch).await {
            Ok(_) => {
                tracing::info!(kind, %name, reason, detail = message, "wrote status");
                true
            }
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => false,
            Err(error) => {
                tracing::warn!(kind, %name, %error, "cannot write status");
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(current: &Status, generation: i64, verdict: Verdict, second: i64) -> Report {
        Report::new(current, generation, &verdict, None, Timestamp::from_second(second).unwrap())
    }

    fn stored(Report { condition, .. }: Report) -> Status {
        Status { observed_generation: condition.observed_generation, conditions: Some(vec![condition]) }
    }

    #[test]
    fn the_same_verdict_later_needs_no_write() {
        let status = stored(report(&Status::default(), 1, Ok(()), 10));
        assert!(!report(&status, 1, Ok(()), 20).differs_from(&status, None));
        assert!(report(&status, 2, Ok(()), 20).differs_from(&status, None));
    }

    #[test]
    fn the_transition_time_moves_only_when_readiness_does() {
        let status = stored(report(&Status::default(), 1, Err(Reason::Invalid.because("a")), 10));
        let second = |verdict| report(&status, 2, verdict, 20).condition.last_transition_time.0.as_second();
        assert_eq!(second(Err(Reason::Conflict.because("b"))), 10);
        assert_eq!(second(Ok(())), 20);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let verdict = Err(Reason::Invalid.because("€".repeat(MAX_CONDITION_MESSAGE_BYTES)));
        let message = report(&Status::default(), 1, verdict, 0).condition.message;
        assert_eq!(message, "€".repeat(MAX_CONDITION_MESSAGE_BYTES / 3));
    }
}
