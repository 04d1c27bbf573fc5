//! What the operator remembers of a Queue, Topic, TopicEndpoint or ClientProfile.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::DynamicObject;
use moorline_crds::{Binding, Declaration, Status};
use moorline_model::{Kind, Manager, ResourceKey};
use serde::Deserialize;

use crate::names::Name;

#[derive(Clone)]
pub struct Tracked {
    pub intent: Arc<Intent>,
    pub resource_version: String,
    pub status: Status,
    pub binding: Option<Binding>,
}

/// The part that changes only with the generation.
pub struct Intent {
    pub key: ResourceKey,
    pub uid: String,
    pub generation: i64,
    pub created: Option<Time>,
    /// Deleted, but held back by someone else's finalizer.
    pub terminating: bool,
    pub broker: Name,
    pub declaration: Declaration,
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
            status: Status::deserialize(status).unwrap_or_default(),
            binding: Binding::deserialize(&status["binding"]).ok(),
        }
    }

    /// Whether the two differ in nothing that a worker acts on.
    pub fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.intent, &other.intent) && self.status == other.status && self.binding == other.binding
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
        }
    }

    pub fn name(&self) -> Name {
        Name::new(&self.key.namespace, &self.key.name)
    }
}
