//! Plain JSON schemas, for editors and for validators such as kubeconform. They refuse unknown fields, and know no CEL.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSONSchemaProps, JSONSchemaPropsOrArray};
use moorline_routing::rules::{AGE, DURATION};
use serde_json::{Value, json};

use crate::API_VERSION;
use crate::age::Age;
use crate::duration::Duration;
use crate::rules::has_rule;
use crate::size::{self, Size};

pub fn editor_schema(kind: &str, root: &JSONSchemaProps) -> Value {
    let mut schema = convert(root);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["required"] = json!(["apiVersion", "kind", "metadata"]);
    let properties = &mut schema["properties"];
    properties["apiVersion"] = json!({"const": API_VERSION});
    properties["kind"] = json!({"const": kind});
    properties["metadata"] = json!({"type": "object"});
    properties["status"] = json!({"type": "object", "description": "Written by Moorline."});
    schema
}

fn convert(source: &JSONSchemaProps) -> Value {
    let mut schema = json!(source);
    let keywords = schema.as_object_mut().expect("a schema is an object");
    keywords.retain(|keyword, _| !keyword.starts_with("x-kubernetes-") && keyword != "format");
    if let Some(properties) = &source.properties {
        schema["properties"] = properties.iter().map(|(name, property)| (name.clone(), convert(property))).collect();
        schema["additionalProperties"] = json!(false);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &source.items {
        schema["items"] = convert(items);
    }
    if source.x_kubernetes_int_or_string == Some(true) {
        schema["type"] = json!(["integer", "string"]);
    }
    if has_rule(source, size::EXPECTED) {
        (schema["pattern"], schema["minimum"]) = (json!(Size::form()), json!(1));
    } else if has_rule(source, DURATION) {
        (schema["pattern"], schema["minLength"]) = (json!(Duration::form()), json!(1));
    } else if has_rule(source, AGE) {
        (schema["pattern"], schema["minLength"]) = (json!(Age::form()), json!(1));
    }
    schema
}
