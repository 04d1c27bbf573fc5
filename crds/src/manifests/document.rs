//! Tells what a document is, and checks all that can be checked of it alone.

use moorline_model::names::is_label;
use moorline_model::{Kind, Manager, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::excise::excise;
use super::secrets::Secret;
use super::yaml::{Content, Node};
use super::{ANONYMOUS_FIELD, COMMON_NAME_FIELD, Fault, PASSWORD_FIELD, PASSWORD_OMITTED, schema};
use crate::backup::ONE_STORE;
use crate::bounds::{
    MAX_NAME_BYTES, MAX_NAMESPACE_BYTES, MAX_PROFILE_NAME_BYTES, MAX_REPORTED_ERRORS, MAX_SUGGESTION_EDITS,
};
use crate::broker::{HOSTS_WITH_SECRET, PLAINTEXT_WITH_TLS_REQUIRED, SELECTOR_WITH_ALL};
use crate::definitions::{broker_name_form, broker_name_rule, profile_name_too_long};
use crate::issuer::check_issuers;
use crate::namespace_selector::{NamespaceSelector, VALUES_FIT_OPERATOR};
use crate::service::ONLY_FOR_LOAD_BALANCER;
use crate::{API_VERSION, Declaration, GROUP, Invalid, SecretKeyRef, TOPOLOGY_KINDS};

const ROOT_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const METADATA_FIELDS: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The fields in which a fault may show only beside other documents.
const LATER_FIELDS: [&str; 6] =
    ["metadata.name", "spec.address", "spec.linkName", ANONYMOUS_FIELD, COMMON_NAME_FIELD, PASSWORD_FIELD];

pub(super) enum Document {
    Topology(Box<Manifest>),
    Secret(Secret),
    Broker(Node),
}

pub(super) struct Manifest {
    pub resource: Resource,
    pub password_secret_ref: Option<SecretKeyRef>,
    pub omits_password: bool,
    /// The namespace and the name in its `brokerRef`.
    pub broker: Option<(String, String)>,
    pub line: u64,
    /// The line of each of [`LATER_FIELDS`]. The tree itself is too large to keep.
    lines: [u64; LATER_FIELDS.len()],
}

impl Manifest {
    pub fn fault(&self, Invalid { field, message }: Invalid) -> Fault {
        let line = LATER_FIELDS.iter().position(|known| *known == field).map_or(self.line, |at| self.lines[at]);
        Fault::in_field(line, field, message)
    }
}

fn locate(root: &Node, Invalid { field, message }: Invalid) -> Fault {
    Fault::in_field(root.line_of(&field), field, message)
}

/// Hands `found` the resources and Secrets in `root`, and passes over what is meant for other tools.
pub(super) fn interpret(mut root: Node, namespace: &str, faults: &mut Vec<Fault>, found: &mut dyn FnMut(Document)) {
    match root.content {
        Content::Scalar(Value::Null) => return,
        Content::Scalar(_) => {
            return faults.push(Fault::on_line(root.line, "expected a resource, with apiVersion, kind and metadata"));
        }
        Content::List(items) => {
            let maps = items.into_iter().filter(|item| matches!(item.content, Content::Map(_)));
            return maps.for_each(|item| interpret(item, namespace, faults, found));
        }
        Content::Map(_) => {}
    }
    match classify(&root) {
        Ok(Class::Topology(kind)) => {
            read_topology(kind, root, namespace, faults).into_iter().for_each(|it| found(Document::Topology(it)));
        }
        Ok(Class::Secret) => Secret::new(root, namespace).into_iter().for_each(|it| found(Document::Secret(it))),
        Ok(Class::Broker) => found(Document::Broker(root)),
        Ok(Class::List) => {
            schema::check_field_names(&root, "", &["apiVersion", "kind", "metadata", "items"], faults);
            root.take("items").into_iter().for_each(|items| interpret(items, namespace, faults, found));
        }
        Ok(Class::Other) => {}
        Err(invalid) => faults.push(locate(&root, blame_spelling(&root, invalid))),
    }
}

enum Class {
    Topology(Kind),
    Secret,
    Broker,
    List,
    Other,
}

/// A slip in `apiVersion` or `kind` must not pass for another tool's resource: ours would silently be retired.
fn classify(root: &Node) -> Result<Class, Invalid> {
    let text = |name| root.get(name).and_then(Node::as_str);
    let (version, kind) = (text("apiVersion"), text("kind"));
    let topology = TOPOLOGY_KINDS.into_iter().find(|known| Some(format!("{known:?}").as_str()) == kind);
    let group = version.and_then(|version| version.split_once('/')).map(|(group, _)| group.to_lowercase());
    let nearly_ours = group.as_deref().is_some_and(|group| {
        group.starts_with("moorline") || strsim::osa_distance(group, GROUP) <= MAX_SUGGESTION_EDITS
    });
    match (version, kind, topology) {
        (Some(API_VERSION), _, Some(kind)) => Ok(Class::Topology(kind)),
        (Some(API_VERSION), Some("Broker"), _) => Ok(Class::Broker),
        (Some(API_VERSION), Some(kind), _) if kind.ends_with("List") => Ok(Class::List),
        (Some(API_VERSION), ..) => {
            Err(Invalid::new("kind", "must be Queue, Stream, Topic, TopicEndpoint, ClientProfile or Broker"))
        }
        (_, Some("List" | "SecretList"), _) => Ok(Class::List),
        _ if root.get("items").is_some_and(holds_our_resources) => Err(Invalid::new("kind", "must be List")),
        (Some("v1"), Some("Secret"), _) => Ok(Class::Secret),
        _ if nearly_ours || (topology.is_some() && group.is_none()) => {
            Err(Invalid::new("apiVersion", format!("must be {API_VERSION}")))
        }
        (Some(_), Some(_), _) => Ok(Class::Other),
        _ if ["metadata", "spec", "items"].iter().all(|name| root.get(name).is_none()) => Ok(Class::Other),
        (None, ..) => Err(Invalid::new("apiVersion", "is required")),
        (_, None, _) => Err(Invalid::new("kind", "is required")),
    }
}

fn holds_our_resources(items: &Node) -> bool {
    let is_ours = |item: &Node| item.get("apiVersion").and_then(Node::as_str) == Some(API_VERSION);
    matches!(&items.content, Content::List(items) if items.iter().any(is_ours))
}

/// All that the API server would refuse of a new Broker.
pub(super) fn check_broker(root: &Node, faults: &mut Vec<Fault>) {
    check_heading(root, faults);
    let is_name = |name: &str| is_label(name) && schema::matches(&broker_name_form(), name);
    match root.get("metadata").and_then(|metadata| metadata.get("name")) {
        None => faults.push(locate(root, Invalid::new("metadata.name", "is required"))),
        Some(name) if name.as_str().is_some_and(is_name) => {}
        Some(_) => faults.push(locate(root, Invalid::new("metadata.name", broker_name_rule()))),
    }
    let Some(spec) = root.get("spec") else { return };
    schema::check_broker_spec(spec, faults);
    if spec.get("tls").is_some_and(|tls| tls.get("secretName").is_some() && tls.get("hosts").is_some()) {
        faults.push(locate(root, Invalid::new("spec.tls.hosts", HOSTS_WITH_SECRET)));
    }
    let issuers = spec.get("oidcIssuers").and_then(|listed| serde_json::from_value::<Vec<_>>(listed.to_json()).ok());
    faults.extend(issuers.and_then(|issuers| check_issuers(&issuers).err()).map(|invalid| locate(root, invalid)));
    let is_true = |part, field| spec.get(part).and_then(|part| part.get(field)).is_some_and(|it| it.to_json() == true);
    let has = |part, field| spec.get(part).is_some_and(|part| part.get(field).is_some());
    let json = |part| spec.get(part).map(Node::to_json).unwrap_or_default();
    let selector = NamespaceSelector::deserialize(json("allowedNamespaceSelector")).ok();
    let allows_all = json("allowedNamespaces").as_array().is_some_and(|all| all.contains(&"*".into()));
    let has_balancer_fields =
        has("externalService", "loadBalancerSourceRanges") || has("externalService", "loadBalancerClass");
    for (is_broken, field, rule) in [
        (
            is_true("service", "plaintext") && is_true("tls", "required"),
            "spec.service.plaintext",
            PLAINTEXT_WITH_TLS_REQUIRED,
        ),
        (selector.is_some() && allows_all, "spec.allowedNamespaceSelector", SELECTOR_WITH_ALL),
        (selector.is_some_and(|it| !it.is_valid()), "spec.allowedNamespaceSelector", VALUES_FIT_OPERATOR),
        (
            json("externalService")["type"] == "NodePort" && has_balancer_fields,
            "spec.externalService.type",
            ONLY_FOR_LOAD_BALANCER,
        ),
        (spec.get("backup").is_some() && has("backup", "s3") == has("backup", "volume"), "spec.backup", ONE_STORE),
    ] {
        faults.extend(is_broken.then(|| locate(root, Invalid::new(field, rule))));
    }
}

/// A heading that lacks a field may have it under a misspelt name.
fn blame_spelling(root: &Node, invalid: Invalid) -> Invalid {
    let is_like_it = |name: &&String| schema::closest(name, &[&invalid.field]).is_some();
    match root.fields().iter().map(|(name, _)| name).find(is_like_it) {
        Some(name) if root.get(&invalid.field).is_none() => Invalid::new(name, schema::suggestion(&invalid.field)),
        _ => invalid,
    }
}

fn check_heading(root: &Node, faults: &mut Vec<Fault>) {
    schema::check_field_names(root, "", &ROOT_FIELDS, faults);
    if let Some(metadata) = root.get("metadata") {
        schema::check_field_names(metadata, "metadata.", &METADATA_FIELDS, faults);
    }
}

fn read_topology(kind: Kind, root: Node, default_namespace: &str, faults: &mut Vec<Fault>) -> Option<Box<Manifest>> {
    let faults_before = faults.len();
    check_heading(&root, faults);
    let identity = identity(kind, &root, default_namespace).map_err(|invalid| faults.push(locate(&root, invalid)));
    if let Some(spec) = root.get("spec") {
        schema::check_spec(kind, spec, faults);
    }
    let (namespace, name) = identity.ok()?;

    // Translating stops at its first fault, so each is taken out to find the next.
    let mut spec = root.get("spec").map_or_else(|| json!({}), Node::to_json);
    for field in faults[faults_before..].iter().filter_map(|fault| fault.field.as_ref()) {
        excise(&mut spec, field);
    }
    loop {
        let is_sound = faults.len() == faults_before;
        let Declaration { resource, password_secret_ref, broker_ref } =
            Declaration::new(kind, namespace, name, Manager::Files, &spec);
        let invalid = match resource {
            Ok(resource) if is_sound => {
                let broker = broker_ref.map(|broker| (broker.namespace.unwrap_or(namespace.to_owned()), broker.name));
                let (line, omits_password) = (root.line, kind == Kind::ClientProfile && omits_password(&root));
                let lines = LATER_FIELDS.map(|field| root.line_of(field));
                return Some(Box::new(Manifest { resource, password_secret_ref, omits_password, broker, line, lines }));
            }
            Err(invalid) if is_sound || invalid.field != "spec" => invalid,
            _ => return None,
        };
        let may_have_more = excise(&mut spec, &invalid.field);
        faults.push(locate(&root, invalid));
        if !may_have_more || faults.len() - faults_before >= MAX_REPORTED_ERRORS {
            return None;
        }
    }
}

fn omits_password(root: &Node) -> bool {
    let (annotation, value) = PASSWORD_OMITTED;
    root.get("metadata").and_then(|metadata| metadata.get("annotations")?.get(annotation)?.as_str()) == Some(value)
}

fn identity<'a>(kind: Kind, root: &'a Node, default_namespace: &'a str) -> Result<(&'a str, &'a str), Invalid> {
    let field = |name: &str| match root.get("metadata").and_then(|metadata| metadata.get(name)).map(Node::as_str) {
        None | Some(Some("")) => Ok(None),
        Some(None) => Err(Invalid::new(format!("metadata.{name}"), "must be a string: put it in quotes")),
        Some(text) => Ok(text),
    };
    let name = field("name")?.ok_or_else(|| Invalid::new("metadata.name", "is required"))?;
    if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) {
        let hint = match kind {
            Kind::Queue | Kind::Stream | Kind::Topic => "; spec.address takes other names",
            Kind::TopicEndpoint => "; spec.linkName takes other names",
            Kind::ClientProfile => "",
        };
        let rule = format!("must be up to {MAX_NAME_BYTES} lower-case letters and digits, joined by - or .{hint}");
        return Err(Invalid::new("metadata.name", rule));
    }
    if kind == Kind::ClientProfile && name.len() > MAX_PROFILE_NAME_BYTES {
        return Err(Invalid::new("metadata.name", profile_name_too_long()));
    }
    match field("namespace")? {
        Some(namespace) if namespace.len() > MAX_NAMESPACE_BYTES || !is_label(namespace) => {
            let rule = format!("must be up to {MAX_NAMESPACE_BYTES} lower-case letters and digits, joined by -");
            Err(Invalid::new("metadata.namespace", rule))
        }
        namespace => Ok((namespace.unwrap_or(default_namespace), name)),
    }
}
