//! Decides, by uncached reads, what it means that the cache lacks something the broker has.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DynamicObject, ObjectMeta};
use kube::{Api, Client};
use moorline_crds::api_resource;
use moorline_model::{Kind, Resource};

use crate::context::Context;
use crate::names::Name;
use crate::tracked::Intent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// The cache is behind.
    Mistaken,
    /// It exists, and belongs to another Broker since the default changed.
    Moved,
    Gone,
}

pub async fn confirm(context: &Context, broker: &Name, missing: &Resource) -> kube::Result<Absence> {
    let kind = missing.spec.kind();
    let api = Api::<DynamicObject>::namespaced_with(context.client.clone(), &missing.namespace, &api_resource(kind));
    Ok(match api.get_opt(&missing.name).await?.filter(|object| object.metadata.uid == missing.uid) {
        Some(object) if Intent::new(kind, &object, &context.settings.default_broker).broker == *broker => {
            Absence::Mistaken
        }
        Some(_) => Absence::Moved,
        None => Absence::Gone,
    })
}

/// The metadata of the CustomResourceDefinition of `kind`, if there is one.
pub async fn definition(client: &Client, kind: Kind) -> kube::Result<Option<ObjectMeta>> {
    let resource = api_resource(kind);
    let name = format!("{}.{}", resource.plural, resource.group);
    Ok(Api::<CustomResourceDefinition>::all(client.clone()).get_metadata_opt(&name).await?.map(|found| found.metadata))
}

/// Deleting a definition deletes its resources, which says nothing about their messages. `definition` must have been
/// read after the absence was confirmed.
pub fn was_deleted_on_purpose(gone: &Resource, definition: Option<&ObjectMeta>) -> bool {
    definition
        .is_some_and(|definition| definition.uid == gone.definition_uid && definition.deletion_timestamp.is_none())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_an_untouched_definition_lets_a_deletion_destroy_messages() {
        let gone = json!({"namespace": "a", "name": "b", "definitionUid": "1", "spec": {"queue": {"address": "b"}}});
        let gone = from_value(gone).unwrap();
        let under = |definition| was_deleted_on_purpose(&gone, Some(&from_value(definition).unwrap()));
        assert!(under(json!({"uid": "1"})));
        assert!(!under(json!({"uid": "2"})));
        assert!(!under(json!({"uid": "1", "deletionTimestamp": "2026-01-01T00:00:00Z"})));
        assert!(!was_deleted_on_purpose(&gone, None));
    }
}
