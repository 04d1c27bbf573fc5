//! Checks a spec against its CustomResourceDefinition's schema, as the API server would. No message quotes a value.

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSONSchemaProps, JSONSchemaPropsOrArray};
use moorline_model::Kind;
use serde_json::Value;

use super::Fault;
use super::yaml::{Content, Node};
use crate::TOPOLOGY_KINDS;
use crate::bounds::MAX_SUGGESTION_EDITS;
use crate::definitions::spec_schema;

static SCHEMAS: LazyLock<[(Kind, JSONSchemaProps); 4]> =
    LazyLock::new(|| TOPOLOGY_KINDS.map(|kind| (kind, spec_schema(kind))));

pub(super) fn check_spec(kind: Kind, spec: &Node, faults: &mut Vec<Fault>) {
    let (_, schema) = SCHEMAS.iter().find(|(known, _)| *known == kind).expect("every kind has a schema");
    check(schema, spec, "spec", faults);
}

/// Reports each field of `node` that is not among `known`. `prefix` is the node's path, with its final dot.
pub(super) fn check_field_names(node: &Node, prefix: &str, known: &[&str], faults: &mut Vec<Fault>) {
    for (name, field) in node.fields().iter().filter(|(name, _)| !known.contains(&name.as_str())) {
        let message = match closest(name, known) {
            Some(meant) => format!("unknown field; did you mean {meant}?"),
            None => format!("unknown field, or one that this version does not support; it takes {}", known.join(", ")),
        };
        faults.push(Fault::in_field(field.line, format!("{prefix}{name}"), message));
    }
}

fn closest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    let edits = |candidate: &&'a str| (strsim::osa_distance(&name, &candidate.to_lowercase()), *candidate);
    known.iter().map(edits).min().filter(|(edits, _)| *edits <= MAX_SUGGESTION_EDITS).map(|(_, meant)| meant)
}

fn check(schema: &JSONSchemaProps, node: &Node, path: &str, faults: &mut Vec<Fault>) {
    let problem = match (schema.type_.as_deref(), &node.content) {
        (Some("object"), Content::Map(_)) => return check_object(schema, node, path, faults),
        (Some("object"), _) => Some("must be a map of fields".into()),
        (Some("array"), Content::List(items)) => {
            if let Some(JSONSchemaPropsOrArray::Schema(item_schema)) = &schema.items {
                for (index, item) in items.iter().enumerate() {
                    check(item_schema, item, &format!("{path}[{index}]"), faults);
                }
            }
            schema.max_items.filter(|&most| items.len() as i64 > most).map(|most| format!("has more than {most} items"))
        }
        (Some("array"), _) => Some("must be a list".into()),
        (Some("string"), Content::Scalar(Value::String(text))) => string_problem(schema, text),
        (Some("string"), Content::Scalar(_)) => Some("must be a string: put it in quotes".into()),
        (Some("string"), _) => Some("must be a string".into()),
        (Some("boolean"), Content::Scalar(Value::Bool(_))) => None,
        (Some("boolean"), _) => Some("must be true or false, without quotes".into()),
        (Some("integer"), Content::Scalar(value)) if value.is_i64() => schema
            .minimum
            .filter(|&least| value.as_f64() < Some(least))
            .map(|least| format!("must be at least {least}")),
        (Some("integer"), _) => Some("must be a whole number below 2^63, without quotes".into()),
        // Only sizes have no type. Their translation checks the rest.
        (_, Content::Scalar(value)) if value.is_i64() || value.is_string() => None,
        _ => Some("must be a whole number of bytes, or a size such as 10Mi".into()),
    };
    faults.extend(problem.map(|message| Fault::in_field(node.line, path, message)));
}

fn check_object(schema: &JSONSchemaProps, node: &Node, path: &str, faults: &mut Vec<Fault>) {
    let properties = || schema.properties.iter().flatten();
    let known: Vec<_> = properties().map(|(name, _)| name.as_str()).collect();
    check_field_names(node, &format!("{path}."), &known, faults);
    for (name, property) in properties() {
        match node.get(name) {
            Some(field) => check(property, field, &format!("{path}.{name}"), faults),
            None if schema.required.iter().flatten().any(|required| required == name) => {
                faults.push(Fault::in_field(node.line, format!("{path}.{name}"), "is required"));
            }
            None => {}
        }
    }
}

fn string_problem(schema: &JSONSchemaProps, text: &str) -> Option<String> {
    let choices: Vec<_> = schema.enum_.iter().flatten().filter_map(|choice| choice.0.as_str()).collect();
    let length = text.chars().count() as i64;
    if !choices.is_empty() && !choices.contains(&text) {
        Some(format!("must be {}", choices.join(" or ")))
    } else if schema.min_length.is_some_and(|least| length < least) {
        Some("must not be empty".into())
    } else {
        schema.max_length.filter(|&most| length > most).map(|most| format!("has more than {most} characters"))
    }
}
