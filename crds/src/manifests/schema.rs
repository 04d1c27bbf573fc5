//! Checks a spec against its CustomResourceDefinition's schema, as the API server would. No message quotes a value.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use moorline_model::Kind;
use moorline_routing::rules::{AGE, DURATION};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::Fault;
use super::yaml::{Content, HAS_NO_BREAK_SPACE, NO_BREAK_SPACE, Node};
use crate::bounds::MAX_SUGGESTION_EDITS;
use crate::definitions::{spec_schema, spec_schema_named};
use crate::rules::has_rule;
use crate::size::{self, Size};
use crate::{NAMESPACE_FORM, NAMESPACE_OR_ALL_FORM, TOPOLOGY_KINDS};

static SCHEMAS: LazyLock<[(Kind, JSONSchemaProps); TOPOLOGY_KINDS.len()]> =
    LazyLock::new(|| TOPOLOGY_KINDS.map(|kind| (kind, spec_schema(kind))));

pub(super) fn check_spec(kind: Kind, spec: &Node, faults: &mut Vec<Fault>) {
    let (_, schema) = SCHEMAS.iter().find(|(known, _)| *known == kind).expect("every kind has a schema");
    check(schema, spec, "spec", faults);
}

pub(super) fn check_broker_spec(spec: &Node, faults: &mut Vec<Fault>) {
    static SCHEMA: LazyLock<JSONSchemaProps> = LazyLock::new(|| spec_schema_named("Broker").expect("it is a kind"));
    check(&SCHEMA, spec, "spec", faults);
}

/// Reports each field of `node` that is not among `known`. `prefix` is the node's path, with its final dot.
pub(super) fn check_field_names(node: &Node, prefix: &str, known: &[&str], faults: &mut Vec<Fault>) {
    check_names(node, prefix, known, |_| None, faults);
}

/// `elsewhere` knows where a name belongs that is like none of `known`.
fn check_names(
    node: &Node,
    prefix: &str,
    known: &[&str],
    elsewhere: impl Fn(&str) -> Option<String>,
    faults: &mut Vec<Fault>,
) {
    for (name, field) in node.fields().iter().filter(|(name, _)| !known.contains(&name.as_str())) {
        let message = match closest(name, known).map(str::to_owned).or_else(|| elsewhere(name)) {
            _ if name.contains(NO_BREAK_SPACE) => HAS_NO_BREAK_SPACE.into(),
            Some(meant) => suggestion(&meant),
            None => format!("unknown field, or one that this version does not support; it takes {}", known.join(", ")),
        };
        faults.push(Fault::in_field(field.line, format!("{prefix}{name}"), message));
    }
}

pub(super) fn suggestion(meant: &str) -> String {
    format!("unknown field; did you mean {meant}?")
}

pub(super) fn closest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    let edits = |candidate: &&'a str| (strsim::osa_distance(&name, &candidate.to_lowercase()), *candidate);
    known.iter().map(edits).min().filter(|(edits, _)| *edits <= MAX_SUGGESTION_EDITS).map(|(_, meant)| meant)
}

/// The path of a field that has lost its indent, or the line above it.
fn one_level_down(schema: &JSONSchemaProps, name: &str) -> Option<String> {
    let paths: Vec<_> = (schema.properties.iter().flatten())
        .filter(|(_, outer)| outer.properties.as_ref().is_some_and(|inner| inner.contains_key(name)))
        .map(|(outer, _)| format!("{outer}.{name}"))
        .collect();
    (!paths.is_empty()).then(|| paths.join(" or "))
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
        (Some("string"), _) if has_rule(schema, DURATION) => Some(DURATION.into()),
        (Some("string"), _) if has_rule(schema, AGE) => Some(AGE.into()),
        (Some("string"), Content::Scalar(_)) => Some("must be a string: put it in quotes".into()),
        (Some("string"), _) => Some("must be a string".into()),
        (Some("boolean"), Content::Scalar(Value::Bool(_))) => None,
        (Some("boolean"), _) => Some("must be true or false, without quotes".into()),
        (Some("integer"), Content::Scalar(value)) if value.is_i64() => number_problem(schema, value.as_f64()),
        (Some("integer"), _) => Some("must be a whole number below 2^63, without quotes".into()),
        (Some("number"), Content::Scalar(Value::Number(_))) => None,
        (Some("number"), _) => Some("must be a number, without quotes".into()),
        // Only sizes and Kubernetes' quantities have no type.
        (_, Content::Scalar(value))
            if value.is_string() || value.as_f64().is_some_and(|number| number.fract() == 0.0) =>
        {
            let is_size = has_rule(schema, size::EXPECTED) || schema.pattern.is_some();
            let has_form = value.as_str().zip(schema.pattern.as_ref()).is_none_or(|(text, form)| matches(form, text));
            let is_valid = has_form && Size::deserialize(value).is_ok_and(|size| size.bytes().is_ok());
            (is_size && !is_valid).then(|| size::EXPECTED.into())
        }
        _ => Some("must be a whole number of bytes, or a size such as 10Mi".into()),
    };
    faults.extend(problem.map(|message| Fault::in_field(node.line, path, message)));
}

fn check_object(schema: &JSONSchemaProps, node: &Node, path: &str, faults: &mut Vec<Fault>) {
    if schema.x_kubernetes_preserve_unknown_fields == Some(true) {
        return;
    }
    if let Some(JSONSchemaPropsOrBool::Schema(each)) = &schema.additional_properties {
        return node.fields().iter().for_each(|(name, field)| check(each, field, &format!("{path}.{name}"), faults));
    }
    let properties = || schema.properties.iter().flatten();
    let known: Vec<_> = properties().map(|(name, _)| name.as_str()).collect();
    check_names(node, &format!("{path}."), &known, |name| one_level_down(schema, name), faults);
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

fn number_problem(schema: &JSONSchemaProps, number: Option<f64>) -> Option<String> {
    let too_small =
        schema.minimum.filter(|&least| number < Some(least)).map(|least| format!("must be at least {least}"));
    too_small.or(schema.maximum.filter(|&most| number > Some(most)).map(|most| format!("must be at most {most}")))
}

fn string_problem(schema: &JSONSchemaProps, text: &str) -> Option<String> {
    let choices: Vec<_> = schema.enum_.iter().flatten().filter_map(|choice| choice.0.as_str()).collect();
    let length = text.chars().count() as i64;
    if !choices.is_empty() && !choices.contains(&text) {
        Some(format!("must be {}", choices.join(" or ")))
    } else if schema.min_length.is_some_and(|least| length < least) {
        Some("must not be empty".into())
    } else if let Some(most) = schema.max_length.filter(|&most| length > most) {
        Some(format!("has more than {most} characters"))
    } else {
        schema.pattern.as_deref().filter(|form| !matches(form, text)).map(|form| match form {
            NAMESPACE_FORM => "must name a namespace, in lower-case letters and digits, joined by -".into(),
            NAMESPACE_OR_ALL_FORM => "must name a namespace, in lower-case letters and digits, or be *".into(),
            form => format!("must match {form}"),
        })
    }
}

/// `form` is one of the few patterns in the schemas.
pub(super) fn matches(form: &str, text: &str) -> bool {
    static COMPILED: Mutex<BTreeMap<String, Regex>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().expect("matching does not panic");
    compiled.entry(form.to_owned()).or_insert_with(|| Regex::new(form).expect("the pattern is ours")).is_match(text)
}
