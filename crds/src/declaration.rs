//! One way from any topology spec to the model, for the operator and for manifest files.

use moorline_model::{Kind, Manager, Resource, Spec};
use serde::Deserialize;
use serde_json::Value;

use crate::client_profile::ClientProfileSpec;
use crate::queue::QueueSpec;
use crate::stream::StreamSpec;
use crate::topic::TopicSpec;
use crate::topic_endpoint::TopicEndpointSpec;
use crate::{BrokerRef, SecretKeyRef};

/// Why a spec cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Invalid {
    /// A path such as `spec.subscriptions[0].topic`.
    pub field: String,
    pub message: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }

    /// Reads the optional `field` of the object at `path`.
    pub(crate) fn read<T>(
        path: &str,
        field: &str,
        value: &Option<T>,
        read: impl Fn(&T) -> Result<u64, &'static str>,
    ) -> Result<Option<u64>, Self> {
        value.as_ref().map(read).transpose().map_err(|message| Self::new(format!("{path}.{field}"), message))
    }
}

/// What the spec of a Queue, Stream, Topic, TopicEndpoint or ClientProfile asks for.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub broker_ref: Option<BrokerRef>,
    pub password_secret_ref: Option<SecretKeyRef>,
    /// It has no UIDs and no password yet.
    pub resource: Result<Resource, Invalid>,
}

impl Declaration {
    /// `spec` has passed its schema. The Broker is known even when the rest is invalid.
    pub fn new(kind: Kind, namespace: &str, name: &str, manager: Manager, spec: &Value) -> Self {
        let resource = translate(kind, namespace, name, spec).and_then(|spec| {
            let (namespace, name) = (namespace.to_owned(), name.to_owned());
            let resource = Resource { namespace, name, uid: None, definition_uid: None, manager, spec };
            moorline_routing::validate(&resource).map_err(|invalid| Invalid::new(invalid.field, invalid.message))?;
            Ok(resource)
        });
        Self {
            broker_ref: BrokerRef::deserialize(&spec["brokerRef"]).ok(),
            password_secret_ref: SecretKeyRef::deserialize(&spec["authentication"]["passwordSecretRef"]).ok(),
            resource,
        }
    }
}

fn translate(kind: Kind, namespace: &str, name: &str, spec: &Value) -> Result<Spec, Invalid> {
    let unreadable = |error: serde_json::Error| Invalid::new("spec", error.to_string());
    Ok(match kind {
        Kind::Queue => Spec::Queue(QueueSpec::deserialize(spec).map_err(unreadable)?.to_model(namespace, name)?),
        Kind::Stream => {
            Spec::Stream(Box::new(StreamSpec::deserialize(spec).map_err(unreadable)?.to_model(namespace, name)?))
        }
        Kind::Topic => {
            Spec::Topic(Box::new(TopicSpec::deserialize(spec).map_err(unreadable)?.to_model(namespace, name)?))
        }
        Kind::TopicEndpoint => Spec::TopicEndpoint(Box::new(
            TopicEndpointSpec::deserialize(spec).map_err(unreadable)?.to_model(namespace, name)?,
        )),
        Kind::ClientProfile => {
            Spec::ClientProfile(Box::new(ClientProfileSpec::deserialize(spec).map_err(unreadable)?.to_model()?))
        }
    })
}
