//! Says what topology commands are about to do, for the audit trail.

use std::sync::Arc;

use moorline_model::admin::Changes;
use moorline_model::audit::{Action, Caller, Record};
use moorline_model::{Kind, ResourceKey, names};

use super::declare::{destroys_messages, queue_key};
use super::{Holder, QueueRecord, Subject, Topology, TopologyCommand};

pub struct Described {
    pub record: Record,
    /// The declared resource that it applies, which the topology may yet refuse.
    pub applies: Option<ResourceKey>,
    pub destroys: Option<Destruction>,
}

/// A queue whose messages go.
pub struct Destruction {
    pub queue: Arc<QueueRecord>,
    pub keeps_letters: bool,
}

/// Call it before the command is applied.
pub fn describe(topology: &Topology, command: &TopologyCommand, caller: &Caller) -> Vec<Described> {
    use TopologyCommand as C;
    let (action, detail) = match command {
        C::Declare(changes) => return describe_changes(topology, changes, caller),
        C::CreateQueue { .. } | C::CreateTopic { .. } => (Action::Create, String::new()),
        C::DeleteQueue { .. } | C::DeleteTopic { .. } => (Action::Delete, String::new()),
        C::EndQueue { .. } => (Action::Delete, "its waiting dead letters stay".to_owned()),
        C::Choose { subscription, .. } => (Action::Update, format!("subscribed to {}", subscription.topic)),
        C::Bind { binding, .. } | C::BindExchange { binding, .. } => {
            (Action::Update, format!("bound to {}", binding.exchange))
        }
        C::Unbind { binding, .. } | C::UnbindExchange { binding, .. } => {
            (Action::Update, format!("unbound from {}", binding.exchange))
        }
        C::SetAlternate { alternate, .. } => (Action::Update, format!("its alternate is {alternate}")),
        C::Collect { until_unix_ms: None, .. } => (Action::Update, "it stops collecting from its topics".to_owned()),
        // Whoever asks for the first two records them. The rest follow from other changes, or concern the pods.
        C::SetQuotas(_)
        | C::RestoreQueue(_)
        | C::Collect { .. }
        | C::Found { .. }
        | C::Place(_)
        | C::RaiseVersion { .. }
        | C::SetSaltSeed(_) => return Vec::new(),
    };
    let mut record = Record { detail, ..Record::new(action, caller.clone()) };
    let mut destroys = None;
    match command.subject() {
        Subject::Queue(key) => {
            let is_stream = match command {
                C::CreateQueue { creation, .. } => creation.stream.is_some(),
                _ => topology.queues.get(key).is_some_and(|queue| queue.is_stream()),
            };
            let object = if is_stream { format!("stream {}", key.name) } else { key.name.in_words() };
            (record.namespace, record.object) = (Some(key.namespace.clone()), object);
            destroys = topology.queues.get(key).and_then(|queue| destruction(command, queue));
            record.resources.extend(destroys.as_ref().map(|it| resource_for(topology, &it.queue)));
        }
        Subject::Topic(namespace, address) => {
            (record.namespace, record.object) = (Some(namespace.to_owned()), format!("topic {address}"));
        }
        Subject::Other => {}
    }
    vec![Described { record, applies: None, destroys }]
}

fn destruction(command: &TopologyCommand, queue: &Arc<QueueRecord>) -> Option<Destruction> {
    let keeps_letters = match command {
        TopologyCommand::DeleteQueue { .. } => false,
        TopologyCommand::EndQueue { .. } => true,
        TopologyCommand::Choose { subscription, keeps_letters, .. } => {
            let chosen = Vec::from_iter(queue.declaration()?.subscription(Some(subscription)));
            (!queue.subscriptions.is_empty() && queue.subscriptions != chosen).then_some(*keeps_letters)?
        }
        _ => return None,
    };
    Some(Destruction { queue: queue.clone(), keeps_letters })
}

fn describe_changes(topology: &Topology, changes: &Changes, caller: &Caller) -> Vec<Described> {
    let removed = changes.remove.iter().filter_map(|removal| {
        let resource = topology.removed_by(removal)?;
        let mut record = about_resource(Action::Remove, &removal.key, caller);
        let queue = queue_key(resource).and_then(|key| topology.queues.get(&key)).cloned();
        let (is_destroyed, mut destroys) = (destroys_messages(removal, resource), None);
        if let Some(queue) = queue {
            record.detail =
                if is_destroyed { "its deletionPolicy is Delete" } else { "its messages are retained" }.into();
            record.resources.extend(is_destroyed.then(|| resource_for(topology, &queue)));
            destroys = is_destroyed.then_some(Destruction { queue, keeps_letters: false });
        }
        Some(Described { record, applies: None, destroys })
    });
    let applied = changes.apply.iter().map(|resource| {
        let (key, is_new) = (resource.key(), topology.resources.version_of(resource).is_none());
        let detail = format!("{} by the manager {:?}", if is_new { "added" } else { "changed" }, resource.manager);
        let record = Record { detail, ..about_resource(Action::Apply, &key, caller) };
        Described { record, applies: Some(key), destroys: None }
    });
    removed.chain(applied).collect()
}

pub fn about_resource(action: Action, ResourceKey { kind, namespace, name }: &ResourceKey, caller: &Caller) -> Record {
    let (namespace, object) = (Some(namespace.clone()), format!("{kind:?} {name}"));
    Record { namespace, object, ..Record::new(action, caller.clone()) }
}

/// The resource on which a team looks for what happened to a queue: its own, or else the profile that made it. With
/// neither, it is a Queue that does not exist, whose Events still show in the namespace.
pub fn resource_for(topology: &Topology, queue: &QueueRecord) -> (ResourceKey, Option<String>) {
    let own_kind = queue.kind();
    let (kind, name) = match &queue.holder {
        Holder::Declared(declared) if !declared.resource.is_empty() => (own_kind, declared.resource.clone()),
        Holder::Client(made) if !made.profile.is_empty() => (Kind::ClientProfile, made.profile.clone()),
        _ => (own_kind, names::stem(&queue.key.name.to_string())),
    };
    let key = ResourceKey { kind, namespace: queue.key.namespace.clone(), name };
    let uid = topology.resources.get(&key).and_then(|resource| resource.uid.clone());
    (key, uid)
}
