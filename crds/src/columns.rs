//! What `kubectl get` shows.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition;

/// A heading, a type and a JSON path.
pub type Column = (&'static str, &'static str, &'static str);

pub const MESSAGES: Column = ("Messages", "integer", ".status.live.messages");
pub const UNACKNOWLEDGED: Column = ("Unacked", "integer", ".status.live.unacknowledged");
pub const DEAD_LETTERS: Column = ("Dead-Letters", "integer", ".status.live.deadLetters");
pub const IN_DEAD_LETTER_QUEUE: Column = ("In-DLQ", "integer", ".status.live.deadLetterQueue.messages");
pub const CONSUMERS: Column = ("Consumers", "integer", ".status.live.consumers");
pub const BYTES: Column = ("Bytes", "integer", ".status.live.bytes");
pub const FIRST_OFFSET: Column = ("First", "integer", ".status.live.firstOffset");
pub const LAST_OFFSET: Column = ("Last", "integer", ".status.live.lastOffset");
pub const READERS: Column = ("Readers", "integer", ".status.live.readers");
pub const MAX_LAG: Column = ("Max-Lag", "integer", ".status.live.lags[0].lag");
pub const SUBSCRIBERS: Column = ("Subscribers", "integer", ".status.live.subscribers");
pub const CONNECTIONS: Column = ("Connections", "integer", ".status.live.connections");
pub const TOPIC: Column = ("Topic", "string", ".spec.topic");
pub const SECRET: Column = ("Secret", "string", ".status.binding.name");
pub const REPLICAS: Column = ("Replicas", "integer", ".spec.replicas");
pub const READY_PODS: Column = ("Ready-Pods", "integer", ".status.readyReplicas");
pub const PENDING: Column = ("Pending", "string", r#".status.conditions[?(@.type!="Ready")].reason"#);
pub const STORAGE: Column = ("Storage", "string", ".spec.storage.size");

pub const RETAINED: Column = ("Retained", "integer", ".status.retainedQueues.count");
pub const LAST_BACKUP: Column = ("Last-Backup", "date", ".status.backup.lastSuccessTime");
pub const BROKER: Column = ("Broker", "string", ".status.broker");
const READY: Column = ("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#);
const REASON: Column = ("Reason", "string", r#".status.conditions[?(@.type=="Ready")].reason"#);
const DETAIL: Column = ("Detail", "string", r#".status.conditions[?(@.type=="Ready")].message"#);
const AGE: Column = ("Age", "date", ".metadata.creationTimestamp");

/// A kind's `own` columns, amid those that all kinds have. Some need `-o wide`.
pub fn printer_columns(own: &[Column]) -> Vec<CustomResourceColumnDefinition> {
    let define = |column @ (name, type_, json_path): Column| CustomResourceColumnDefinition {
        name: name.into(),
        type_: type_.into(),
        json_path: json_path.into(),
        priority: [
            DETAIL,
            DEAD_LETTERS,
            IN_DEAD_LETTER_QUEUE,
            FIRST_OFFSET,
            LAST_OFFSET,
            RETAINED,
            LAST_BACKUP,
            BROKER,
        ]
        .contains(&column)
        .then_some(1),
        ..CustomResourceColumnDefinition::default()
    };
    [&[READY], own, &[REASON, AGE, DETAIL]].concat().into_iter().map(define).collect()
}
