//! What the operator remembers of a Queue, Stream, Topic, TopicEndpoint or ClientProfile.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::DynamicObject;
use moorline_crds::{Binding, Declaration, Invalid, Placement, Status};
use moorline_model::{Kind, Manager, ResourceKey};
use serde::Deserialize;

use crate::names::Name;
use crate::status;

#[derive(Clone)]
pub struct Tracked {
    pub intent: Arc<Intent>,
    pub resource_version: String,
    pub paused: bool,
    pub status: Status,
    pub binding: Option<Binding>,
    pub placement: Option<Placement>,
    /// The Broker that its status names.
    pub stated_broker: Option<String>,
}

/// The part that changes only with the generation.
#[derive(Clone)]
pub struct Intent {
    pub key: ResourceKey,
    pub uid: String,
    pub generation: i64,
    pub created: Option<Time>,
    /// Deleted, but held back by someone else's finalizer.
    pub terminating: bool,
    pub broker: Name,
    pub declaration: Declaration,
    /// It does not ask for its messages to be destroyed with it. This is known even when the rest is invalid.
    pub retains: bool,
    /// Set if there was no room for its spec: how many bytes of rules that has. The declaration then holds the reason.
    pub dropped_bytes: Option<u64>,
}

impl Tracked {
    /// `previous` saves validating a spec again each time the broker reports a count.
    pub fn new(kind: Kind, object: &DynamicObject, default_broker: &Name, previous: Option<Arc<Intent>>) -> Self {
        let metadata = &object.metadata;
        let current = |intent: &Arc<Intent>| {
            (Some(&intent.uid), Some(intent.generation)) == (metadata.uid.as_ref(), metadata.generation)
        };
        let status = &object.data["status"];
        Self {
            intent: previous.filter(current).unwrap_or_else(|| Arc::new(Intent::new(kind, object, default_broker))),
            resource_version: metadata.resource_version.clone().unwrap_or_default(),
            paused: status::is_paused(metadata),
            placement: Placement::deserialize(&status["placement"]).ok(),
            status: Status::deserialize(status).unwrap_or_default(),
            stated_broker: status["broker"].as_str().map(String::from),
            binding: Binding::deserialize(&status["binding"]).ok(),
        }
    }

    /// Whether its status is about this generation. If not, someone is probably waiting for it.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation == Some(self.intent.generation)
    }

    /// Whether the two differ in nothing that a worker acts on.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.intent, &other.intent)
            && (self.paused, &self.status, &self.binding, &self.placement, &self.stated_broker)
                == (other.paused, &other.status, &other.binding, &other.placement, &other.stated_broker)
    }
}

impl Intent {
    pub fn new(kind: Kind, object: &DynamicObject, default_broker: &Name) -> Self {
        let Name { namespace, name } = Name::of(&object.metadata);
        let declaration = Declaration::new(kind, &namespace, &name, Manager::Operator, &object.data["spec"]);
        let broker = match &declaration.broker_ref {
            Some(broker) => Name::new(broker.namespace.as_ref().unwrap_or(&namespace), &broker.name),
            None => default_broker.clone(),
        };
        Self {
            key: ResourceKey { kind, namespace, name },
            uid: object.metadata.uid.clone().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            created: object.metadata.creation_timestamp.clone(),
            terminating: object.metadata.deletion_timestamp.is_some(),
            broker,
            declaration,
            retains: object.data["spec"]["deletionPolicy"] != "Delete",
            dropped_bytes: None,
        }
    }

    pub fn drop_spec(&mut self, bytes: u64, message: String) {
        self.declaration.resource = Err(Invalid { field: "spec".into(), message });
        self.dropped_bytes = Some(bytes);
    }

    pub fn name(&self) -> Name {
        Name::new(&self.key.namespace, &self.key.name)
    }
}
