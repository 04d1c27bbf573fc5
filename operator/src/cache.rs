//! What the watches have seen, and which worker to wake when it changes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ObjectMeta};
use moorline_crds::Broker;
use moorline_model::{Kind, ResourceKey};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};

use crate::names::{self, Name};
use crate::tracked::Tracked;

/// A built-in kind that workers depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Pod,
    RoleBinding,
    Secret,
    Service,
    ServiceAccount,
    StatefulSet,
}

/// Changes whenever an object does in a way that its owner might have to undo.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(String);

impl Version {
    pub fn of(part: Part, metadata: &ObjectMeta) -> Self {
        match (part, &metadata.uid, metadata.generation) {
            // Its status changes all the time, and is not the operator's.
            (Part::StatefulSet, Some(uid), Some(generation)) => Self(format!("{uid}/{generation}")),
            _ => Self(metadata.resource_version.clone().unwrap_or_default()),
        }
    }
}

/// All that concerns one Broker, at one moment.
pub struct Snapshot {
    pub broker: Option<Arc<Broker>>,
    pub stateful_set: Option<Arc<StatefulSet>>,
    pub pod: Option<Arc<Pod>>,
    /// The oldest first, so that it wins a contested address.
    pub resources: Vec<Tracked>,
    /// The namespaces in which the broker may write status.
    pub granted: BTreeSet<String>,
}

pub struct Cache {
    default_broker: Name,
    state: Mutex<State>,
    /// How many watches have yet to finish their first listing.
    listing: watch::Sender<usize>,
}

struct State {
    brokers: HashMap<Name, Arc<Broker>>,
    resources: HashMap<ResourceKey, Tracked>,
    stateful_sets: HashMap<Name, Arc<StatefulSet>>,
    pods: HashMap<Name, Arc<Pod>>,
    /// Of a Secret this is all that is kept.
    versions: HashMap<Part, HashMap<Name, Version>>,
    workers: HashMap<Name, Attendant>,
    unattended: mpsc::UnboundedSender<Name>,
}

#[derive(Default)]
struct Attendant {
    wake: Arc<Notify>,
    /// What its current pass has looked at.
    interests: HashSet<(Part, Name)>,
}

impl Cache {
    /// The receiver names each Broker, existing or only referred to, that needs a worker. It holds each at most once.
    pub fn new(default_broker: Name) -> (Arc<Self>, mpsc::UnboundedReceiver<Name>) {
        let (unattended, receiver) = mpsc::unbounded_channel();
        let state = State {
            brokers: HashMap::new(),
            resources: HashMap::new(),
            stateful_sets: HashMap::new(),
            pods: HashMap::new(),
            versions: HashMap::new(),
            workers: HashMap::new(),
            unattended,
        };
        (Arc::new(Self { default_broker, state: Mutex::new(state), listing: watch::Sender::new(0) }), receiver)
    }

    pub fn begin_listing(&self) {
        self.listing.send_modify(|count| *count += 1);
    }

    pub fn end_listing(&self) {
        self.listing.send_modify(|count| *count -= 1);
    }

    pub fn is_complete(&self) -> bool {
        *self.listing.borrow() == 0
    }

    pub async fn completion(&self) {
        // The sender is in `self`, so the wait cannot fail.
        let _ = self.listing.subscribe().wait_for(|count| *count == 0).await;
    }

    pub fn set_broker(&self, name: Name, broker: Option<Broker>) {
        let mut state = self.state.lock();
        state.wake(&name);
        set(&mut state.brokers, name, broker.map(Arc::new));
    }

    pub fn set_resource(&self, kind: Kind, Name { namespace, name }: Name, object: Option<DynamicObject>) {
        let key = ResourceKey { kind, namespace, name };
        let previous = self.state.lock().resources.get(&key).map(|tracked| tracked.intent.clone());
        let new = object.map(|object| Tracked::new(kind, &object, &self.default_broker, previous));
        let mut state = self.state.lock();
        let old = set(&mut state.resources, key, new.clone());
        if !matches!((&old, &new), (Some(old), Some(new)) if old.is_like(new)) {
            old.iter().chain(&new).for_each(|tracked| state.wake(&tracked.intent.broker));
        }
    }

    pub fn set_stateful_set(&self, name: Name, object: Option<StatefulSet>) {
        let mut state = self.state.lock();
        state.set_version(Part::StatefulSet, name.clone(), object.as_ref().map(|object| &object.metadata));
        set(&mut state.stateful_sets, name, object.map(Arc::new));
    }

    pub fn set_pod(&self, name: Name, object: Option<Pod>) {
        let mut state = self.state.lock();
        state.set_version(Part::Pod, name.clone(), object.as_ref().map(|object| &object.metadata));
        set(&mut state.pods, name, object.map(Arc::new));
    }

    pub fn set_metadata(&self, part: Part, name: Name, metadata: Option<&ObjectMeta>) {
        let mut state = self.state.lock();
        if let Some(broker) = names::grantee(&name).filter(|_| part == Part::RoleBinding) {
            state.wake(&broker);
        }
        state.set_version(part, name, metadata);
    }

    pub fn broker(&self, name: &Name) -> Option<Arc<Broker>> {
        self.state.lock().brokers.get(name).cloned()
    }

    /// Is notified when the worker of `broker` has something new to look at.
    pub fn alarm(&self, broker: &Name) -> Arc<Notify> {
        self.state.lock().attendant(broker).wake.clone()
    }

    /// Starts a pass of the worker of `broker`.
    pub fn snapshot(&self, broker: &Name) -> Snapshot {
        let mut state = self.state.lock();
        let pod = names::pod(broker);
        state.attendant(broker).interests = [(Part::StatefulSet, broker.clone()), (Part::Pod, pod.clone())].into();
        let mut snapshot = Snapshot {
            broker: state.brokers.get(broker).cloned(),
            stateful_set: state.stateful_sets.get(broker).cloned(),
            pod: state.pods.get(&pod).cloned(),
            resources: state.resources_of(broker).cloned().collect(),
            granted: state.granted(broker).cloned().collect(),
        };
        drop(state);
        snapshot.resources.sort_by(|a, b| (&a.intent.created, &a.intent.key).cmp(&(&b.intent.created, &b.intent.key)));
        snapshot
    }

    /// The object's version, if it exists. The worker of `broker` is woken when that changes.
    pub fn version(&self, broker: &Name, part: Part, name: &Name) -> Option<Version> {
        let mut state = self.state.lock();
        state.attendant(broker).interests.insert((part, name.clone()));
        state.versions.get(&part)?.get(name).cloned()
    }

    /// Lets the worker of `broker` go, if nothing is left for it.
    pub fn dismiss(&self, broker: &Name) -> bool {
        let mut state = self.state.lock();
        let needed = state.brokers.contains_key(broker)
            || state.resources_of(broker).next().is_some()
            || state.granted(broker).next().is_some();
        !needed && state.workers.remove(broker).is_some()
    }
}

impl State {
    fn attendant(&mut self, broker: &Name) -> &mut Attendant {
        self.workers.entry(broker.clone()).or_insert_with(|| {
            // Nobody listens only while the process ends.
            let _ = self.unattended.send(broker.clone());
            Attendant::default()
        })
    }

    fn wake(&mut self, broker: &Name) {
        self.attendant(broker).wake.notify_one();
    }

    fn set_version(&mut self, part: Part, name: Name, metadata: Option<&ObjectMeta>) {
        let object = (part, name);
        let interested = self.workers.values().filter(|worker| worker.interests.contains(&object));
        interested.for_each(|worker| worker.wake.notify_one());
        set(self.versions.entry(part).or_default(), object.1, metadata.map(|metadata| Version::of(part, metadata)));
    }

    fn resources_of(&self, broker: &Name) -> impl Iterator<Item = &Tracked> {
        self.resources.values().filter(move |tracked| tracked.intent.broker == *broker)
    }

    fn granted(&self, broker: &Name) -> impl Iterator<Item = &String> {
        let grants = self.versions.get(&Part::RoleBinding).into_iter().flat_map(HashMap::keys);
        grants.filter(move |grant| names::grantee(grant).as_ref() == Some(broker)).map(|grant| &grant.namespace)
    }
}

fn set<K: Eq + std::hash::Hash, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
