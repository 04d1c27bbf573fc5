//! One allocation for the many queues that have the same policy.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use crate::Policy;

const RECENT_POLICIES: usize = 16;

thread_local! {
    /// Queues are read in bulk and have few policies between them, so a short list finds nearly every repeat.
    static RECENT: RefCell<VecDeque<SharedPolicy>> = RefCell::default();
}

/// A [`Policy`] that shares its memory with equal ones made shortly before. It is stored as the policy itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct SharedPolicy(Arc<Policy>);

impl From<Policy> for SharedPolicy {
    fn from(policy: Policy) -> Self {
        RECENT.with_borrow_mut(|recent| {
            let known = recent.iter().position(|known| **known == policy).and_then(|at| recent.remove(at));
            let shared = known.unwrap_or_else(|| Self(Arc::new(policy)));
            recent.truncate(RECENT_POLICIES - 1);
            recent.push_front(shared.clone());
            shared
        })
    }
}

impl Default for SharedPolicy {
    fn default() -> Self {
        Policy::default().into()
    }
}

impl Deref for SharedPolicy {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.0
    }
}

impl<'de> Deserialize<'de> for SharedPolicy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Policy::deserialize(deserializer).map(Self::from)
    }
}
