//! Reads the CEL rules of a schema.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;

/// Whether one of the schema's own rules says `message`, by which a size or a duration is known.
pub(crate) fn has_rule(schema: &JSONSchemaProps, message: &str) -> bool {
    schema.x_kubernetes_validations.iter().flatten().any(|rule| rule.message.as_deref() == Some(message))
}
