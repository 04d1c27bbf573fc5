//! Why something is not as it should be, and how its status says so.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;
use moorline_crds::{Broker, BrokerStatus, Status};

use crate::bounds::MAX_CONDITION_MESSAGE_BYTES;
use crate::metrics::{Source, count_error};

pub const PAUSE_ANNOTATION: &str = "moorline.dev/pause-reconcile";
pub const READY: &str = "Ready";
/// These two conditions are present only while they are true.
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";

/// The reasons that are also types of condition, each present only while it is true.
pub const WARNINGS: [Reason; 6] = [
    Reason::DiskLow,
    Reason::MemoryLow,
    Reason::QuotaReached,
    Reason::MessagesMissed,
    Reason::CannotCatchUp,
    Reason::QueuesLeaderless,
];

/// Why something is not Ready. The names appear in conditions, and users' alerts match on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Invalid,
    Conflict,
    OverQuota,
    SecretNotFound,
    DeadLetterQueueNotFound,
    AlternateNotFound,
    ConsentNotFound,
    BrokerNotFound,
    NamespaceNotAllowed,
    NamespaceReplaced,
    BrokerUnavailable,
    PodNotReady,
    NoQuorum,
    Updating,
    RollBlocked,
    Scaling,
    ScaleRefused,
    VolumeGrowing,
    VolumeNotGrown,
    Terminating,
    ReconcilePaused,
    /// The broker's alarms. Each has a condition of its own name, and leaves Ready alone.
    DiskLow,
    MemoryLow,
    QuotaReached,
    MessagesMissed,
    CannotCatchUp,
    /// On a Broker: some tenants' queues have no leader, though their pods are ready.
    QueuesLeaderless,
    /// Only in Events.
    DataLost,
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

    /// Waiting will not help, nor will the resources that are applied with it. Flux and Helm stop waiting for these.
    pub fn needs_a_person(self) -> bool {
        matches!(self, Self::Invalid | Self::NamespaceReplaced | Self::ScaleRefused | Self::VolumeNotGrown)
    }

    /// Ordinary progress gets no Event, nor does a problem that hits all of a Broker's resources at once.
    pub fn deserves_an_event(self, kind: &str) -> bool {
        match self {
            Self::Invalid
            | Self::Conflict
            | Self::OverQuota
            | Self::SecretNotFound
            | Self::DeadLetterQueueNotFound
            | Self::AlternateNotFound
            | Self::ConsentNotFound
            | Self::NamespaceNotAllowed
            | Self::NamespaceReplaced
            | Self::RollBlocked
            | Self::ScaleRefused
            | Self::VolumeNotGrown => true,
            Self::NoQuorum => kind == "Broker",
            _ => WARNINGS.contains(&self),
        }
    }
}

impl NotReady {
    pub fn short_message(&self) -> &str {
        &self.message[..self.message.floor_char_boundary(MAX_CONDITION_MESSAGE_BYTES)]
    }

    pub fn api(action: impl std::fmt::Display, error: &kube::Error) -> Self {
        count_error(Source::ApiServer);
        let cause = match error {
            kube::Error::Api(status) => status.message.clone(),
            other => other.to_string(),
        };
        Reason::ApiError.because(format!("cannot {action}: {cause}"))
    }
}

/// Ready, with nothing left to do: what kstatus calls Current.
pub fn is_current(broker: &Broker) -> bool {
    let Some(BrokerStatus { common: status, .. }) = &broker.status else { return false };
    is_ready(status, broker.metadata.generation) && !holds(status, RECONCILING) && !holds(status, STALLED)
}

pub fn is_ready(status: &Status, generation: Option<i64>) -> bool {
    status.observed_generation == generation && holds(status, READY)
}

pub fn is_paused(metadata: &ObjectMeta) -> bool {
    let value = metadata.annotations.as_ref().and_then(|annotations| annotations.get(PAUSE_ANNOTATION));
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn holds(status: &Status, type_: &str) -> bool {
    condition(status, type_).is_some_and(|condition| condition.status == "True")
}

pub fn condition<'a>(status: &'a Status, type_: &str) -> Option<&'a Condition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}
