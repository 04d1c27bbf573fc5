//! The declared resources in force, in order of key, with what those of each namespace cost.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use moorline_model::{Cost, Kind, Resource, ResourceKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::stored_map::read_values;

/// Stored as a map from key to resource.
#[derive(Debug, Default)]
pub struct Resources {
    all: BTreeSet<ByKey>,
    /// Of each namespace that has any resource.
    costs: BTreeMap<String, Cost>,
}

impl Resources {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, key: &ResourceKey) -> Option<&Resource> {
        self.find(key.kind, &key.namespace, &key.name)
    }

    /// The one in force that has the same key.
    pub fn version_of(&self, resource: &Resource) -> Option<&Resource> {
        self.find(resource.spec.kind(), &resource.namespace, &resource.name)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Resource> {
        self.all.iter().map(|found| &*found.0)
    }

    /// All of them, for work that is too long to hold the topology's lock for.
    pub fn shared(&self) -> Vec<Arc<Resource>> {
        self.all.iter().map(|found| found.0.clone()).collect()
    }

    pub(super) fn find(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Resource> {
        self.all.get::<dyn Keyed>(&(kind, namespace, name)).map(|found| &*found.0)
    }

    /// Those of one kind, from this namespace on.
    pub(super) fn of_kind(&self, kind: Kind, first_namespace: &str) -> impl Iterator<Item = &Resource> {
        let first: &dyn Keyed = &(kind, first_namespace, "");
        let rest = self.all.range::<dyn Keyed, _>((Bound::Included(first), Bound::Unbounded));
        rest.map(|found| &*found.0).take_while(move |resource| resource.spec.kind() == kind)
    }

    pub(super) fn costs(&self) -> &BTreeMap<String, Cost> {
        &self.costs
    }

    /// Returns the one that had its key.
    pub(super) fn insert(&mut self, resource: Arc<Resource>) -> Option<Arc<Resource>> {
        let cost = self.costs.entry(resource.namespace.clone()).or_default();
        *cost = *cost + Cost::of(&resource);
        let ByKey(before) = self.all.replace(ByKey(resource))?;
        self.subtract(&before);
        Some(before)
    }

    pub(super) fn remove(&mut self, key: &ResourceKey) -> Option<Arc<Resource>> {
        let ByKey(resource) = self.all.take::<dyn Keyed>(&(key.kind, &*key.namespace, &*key.name))?;
        self.subtract(&resource);
        Some(resource)
    }

    fn subtract(&mut self, resource: &Resource) {
        let cost = self.costs.get_mut(&resource.namespace).expect("the resource was added to its namespace's cost");
        *cost = *cost - Cost::of(resource);
        if cost.resources == 0 {
            self.costs.remove(&resource.namespace);
        }
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.values().map(|resource| (resource.key(), resource)))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut resources = Self::default();
        read_values(deserializer, |resource| drop(resources.insert(resource)))?;
        Ok(resources)
    }
}

/// A resource that compares as its [`ResourceKey`] does, so that a set of them needs no copy of the keys.
#[derive(Debug)]
struct ByKey(Arc<Resource>);

/// A resource has no key inside it to lend, so the set is searched through this trait.
trait Keyed {
    fn parts(&self) -> (Kind, &str, &str);
}

impl Keyed for ByKey {
    fn parts(&self) -> (Kind, &str, &str) {
        (self.0.spec.kind(), &self.0.namespace, &self.0.name)
    }
}

impl Keyed for (Kind, &str, &str) {
    fn parts(&self) -> (Kind, &str, &str) {
        *self
    }
}

impl<'a> Borrow<dyn Keyed + 'a> for ByKey {
    fn borrow(&self) -> &(dyn Keyed + 'a) {
        self
    }
}

macro_rules! order_by_parts {
    ($type:ty) => {
        impl Ord for $type {
            fn cmp(&self, other: &Self) -> Ordering {
                self.parts().cmp(&other.parts())
            }
        }

        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.parts() == other.parts()
            }
        }

        impl Eq for $type {}
    };
}

order_by_parts!(ByKey);
order_by_parts!(dyn Keyed + '_);
