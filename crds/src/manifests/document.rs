//! Tells what a document is, and checks all that can be checked of it alone.

use moorline_model::{Kind, Manager, Resource};
use serde_json::{Value, json};

use super::secrets::Secret;
use super::yaml::{Content, Node};
use super::{Fault, schema};
use crate::bounds::{MAX_NAME_BYTES, MAX_NAMESPACE_BYTES, MAX_PROFILE_NAME_BYTES, MAX_SUGGESTION_EDITS};
use crate::definitions::profile_name_too_long;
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

pub(super) enum Document {
    Topology(Box<Manifest>),
    Secret(Secret),
}

pub(super) struct Manifest {
    pub resource: Resource,
    pub password_secret_ref: Option<SecretKeyRef>,
    pub line: u64,
    root: Node,
}

impl Manifest {
    pub fn fault(&self, invalid: Invalid) -> Fault {
        locate(&self.root, invalid)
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
        Ok(Class::List) => {
            schema::check_field_names(&root, "", &["apiVersion", "kind", "metadata", "items"], faults);
            root.take("items").into_iter().for_each(|items| interpret(items, namespace, faults, found));
        }
        Ok(Class::Other) => {}
        Err(invalid) => faults.push(locate(&root, invalid)),
    }
}

enum Class {
    Topology(Kind),
    Secret,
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
        (Some(API_VERSION), Some("Broker"), _) => Ok(Class::Other),
        (Some(API_VERSION), Some(kind), _) if kind.ends_with("List") => Ok(Class::List),
        (Some(API_VERSION), ..) => {
            Err(Invalid::new("kind", "must be Queue, Topic, TopicEndpoint, ClientProfile or Broker"))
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

fn read_topology(kind: Kind, root: Node, default_namespace: &str, faults: &mut Vec<Fault>) -> Option<Box<Manifest>> {
    let faults_before = faults.len();
    schema::check_field_names(&root, "", &ROOT_FIELDS, faults);
    if let Some(metadata) = root.get("metadata") {
        schema::check_field_names(metadata, "metadata.", &METADATA_FIELDS, faults);
    }
    let identity = identity(kind, &root, default_namespace).map_err(|invalid| faults.push(locate(&root, invalid)));
    if let Some(spec) = root.get("spec") {
        schema::check_spec(kind, spec, faults);
    }
    let (namespace, name) = identity.ok().filter(|_| faults.len() == faults_before)?;

    let spec = root.get("spec").map_or_else(|| json!({}), Node::to_json);
    let Declaration { resource, password_secret_ref, .. } =
        Declaration::new(kind, namespace, name, Manager::Files, &spec);
    let resource = resource.map_err(|invalid| faults.push(locate(&root, invalid))).ok()?;
    Some(Box::new(Manifest { resource, password_secret_ref, line: root.line, root }))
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
            Kind::Queue | Kind::Topic => "; spec.address takes other names",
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

fn is_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && !text.starts_with('-') && !text.ends_with('-') && text.bytes().all(allowed)
}
