//! What the audit trail says of one action. It never has a message's body, a selector or a secret.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, ResourceKey};

/// The `tracing` target of audit records, which no log level hides.
pub const AUDIT_TARGET: &str = "audit";

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub action: Action,
    pub caller: Caller,
    /// Unset if it concerns the whole broker.
    pub namespace: Option<String>,
    /// What was acted on, such as `queue orders`.
    pub object: String,
    /// Unset where the action has no messages, or their number is not known.
    pub messages: Option<u64>,
    pub outcome: Outcome,
    /// What else there is to say, such as where messages went.
    pub detail: String,
    /// Why the outcome is not [`Outcome::Done`].
    pub error: String,
    /// The resources that get an Event, each with its UID if it is in force.
    pub resources: Vec<(ResourceKey, Option<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Peek,
    Purge,
    Redrive,
    Replay,
    /// A stream's named reader is moved.
    Rewind,
    Send,
    Backup,
    Restore,
    /// A declared resource is put in force, or taken out of it.
    Apply,
    Remove,
    Create,
    /// A queue's or a Topic's subscriptions or settings change, by a client's doing.
    Update,
    Delete,
    /// A queue's own settings destroy messages.
    Drop,
    SetQuotas,
    SetZones,
    Resize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Denied,
    Failed,
    /// It was cut short, and may have taken effect.
    Unknown,
}

/// Pods send this to each other. The default is what a pod of version 1 stands for, which names no one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub actor: Actor,
    pub from: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Actor {
    /// Whoever has the admin token, which includes the operator.
    #[default]
    Admin,
    /// Whoever has the backup token.
    Backup,
    /// On a broker that asks for no login.
    Anyone,
    /// `subject` is who holds the token that it logged in with.
    Profile { login: String, subject: Option<String> },
    /// The manifest files that the broker follows.
    Files,
    /// A limit, a lifetime or another setting.
    Policy,
}

impl Record {
    pub fn new(action: Action, caller: Caller) -> Self {
        let (namespace, object, messages, detail, error, resources) = Default::default();
        Self { action, caller, namespace, object, messages, outcome: Outcome::Unknown, detail, error, resources }
    }

    pub fn end(&mut self, outcome: Outcome, error: impl fmt::Display) {
        (self.outcome, self.error) = (outcome, error.to_string());
    }
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Peek => "peek",
            Self::Purge => "purge",
            Self::Redrive => "redrive",
            Self::Replay => "replay",
            Self::Rewind => "rewind",
            Self::Send => "send",
            Self::Backup => "backup",
            Self::Restore => "restore",
            Self::Apply => "apply",
            Self::Remove => "remove",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Drop => "drop",
            Self::SetQuotas => "setQuotas",
            Self::SetZones => "setZones",
            Self::Resize => "resize",
        }
    }
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Denied => "denied",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}

impl Actor {
    /// Only a profile's has an `@`.
    pub fn name(&self) -> &str {
        match self {
            Self::Admin => "admin",
            Self::Backup => "backup",
            Self::Anyone => "anyone",
            Self::Profile { login, .. } => login,
            Self::Files => "files",
            Self::Policy => "policy",
        }
    }

    pub fn subject(&self) -> Option<&str> {
        if let Self::Profile { subject, .. } = self { subject.as_deref() } else { None }
    }
}

impl From<Actor> for Caller {
    fn from(actor: Actor) -> Self {
        Self { actor, from: None }
    }
}

impl From<&Error> for Outcome {
    fn from(error: &Error) -> Self {
        match error.kind {
            ErrorKind::Unauthorized | ErrorKind::NotAllowed => Self::Denied,
            ErrorKind::Unavailable | ErrorKind::Internal => Self::Unknown,
            _ => Self::Failed,
        }
    }
}
