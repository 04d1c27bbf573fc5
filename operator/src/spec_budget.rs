//! Bounds the specs that the operator keeps in memory, so that one namespace's huge resources cannot exhaust it.
//!
//! A broker has a budget of its own, but the operator holds a spec whether or not its broker takes it.

use std::collections::HashMap;

use moorline_model::{Cost, fits_share};

use crate::bounds::MEMORY_BYTES_PER_RULE_BYTE;
use crate::tracked::Intent;

/// In the bytes of rules that [`Cost`] counts.
pub struct SpecBudget {
    budget: u64,
    total: u64,
    namespaces: HashMap<String, u64>,
}

impl SpecBudget {
    pub fn new(memory_limit_bytes: u64) -> Self {
        Self { budget: memory_limit_bytes / MEMORY_BYTES_PER_RULE_BYTE, total: 0, namespaces: HashMap::new() }
    }

    pub fn has_room(&self, namespace: &str, growth: u64) -> bool {
        growth == 0 || fits_share(self.own(namespace) + growth, self.total + growth, self.budget)
    }

    /// Counts `new` in place of `old`. If it grows beyond its namespace's share, it is returned without its spec.
    pub fn replace(&mut self, old: Option<&Intent>, mut new: Intent) -> Intent {
        let namespace = new.key.namespace.clone();
        let fits = self.has_room(&namespace, kept_bytes(&new).saturating_sub(old.map_or(0, kept_bytes)));
        old.into_iter().for_each(|old| self.release(old));
        let bytes = kept_bytes(&new);
        if !fits {
            new.drop_spec(bytes, format!(
                "the namespace {namespace} has no room for {bytes} more bytes of subscriptions, selectors and rights in its \
                 share of the operator's budget for definitions, {} bytes. Remove definitions, or have the broker's owner \
                 raise the operator's memory limit", self.budget));
        } else if bytes > 0 {
            *self.namespaces.entry(namespace).or_default() += bytes;
            self.total += bytes;
        }
        new
    }

    pub fn release(&mut self, gone: &Intent) {
        let (namespace, bytes) = (&gone.key.namespace, kept_bytes(gone));
        self.total -= bytes;
        match self.own(namespace) - bytes {
            0 => self.namespaces.remove(namespace),
            left => self.namespaces.insert(namespace.clone(), left),
        };
    }

    fn own(&self, namespace: &str) -> u64 {
        self.namespaces.get(namespace).copied().unwrap_or(0)
    }
}

fn kept_bytes(intent: &Intent) -> u64 {
    intent.declaration.resource.as_ref().map_or(0, |resource| Cost::of(resource).rule_bytes)
}
