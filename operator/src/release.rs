//! Ties what the operator makes for itself to its installation.

use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, Client, Resource, ResourceExt};

/// An owner that goes when the operator is uninstalled, and that objects in any namespace may name.
pub async fn owner(client: &Client, status_role: &str) -> kube::Result<OwnerReference> {
    let role = Api::<ClusterRole>::all(client.clone()).get_metadata(status_role).await?;
    Ok(OwnerReference {
        api_version: ClusterRole::api_version(&()).into(),
        kind: ClusterRole::kind(&()).into(),
        name: status_role.into(),
        uid: role.uid().unwrap_or_default(),
        ..OwnerReference::default()
    })
}
