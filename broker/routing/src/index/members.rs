//! The subscriptions stored under one key of the index.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Filter;

/// A subscriber, and the position of one of its subscriptions.
pub(super) type MemberId<S> = (S, u32);

/// Most keys have one subscription, which then needs no allocation.
#[derive(Debug, Default)]
pub(super) enum Members<S, T = Arc<Filter>> {
    #[default]
    None,
    One(MemberId<S>, T),
    Many(BTreeMap<MemberId<S>, T>),
}

impl<S: Ord + Clone, T> Members<S, T> {
    /// `id` must not be here yet.
    pub(super) fn insert(&mut self, id: MemberId<S>, value: T) {
        *self = match std::mem::replace(self, Self::None) {
            Self::None => Self::One(id, value),
            Self::One(first_id, first) => Self::Many([(first_id, first), (id, value)].into()),
            Self::Many(mut members) => {
                members.insert(id, value);
                Self::Many(members)
            }
        };
    }

    /// Removes a subscription, and returns whether none is left.
    pub(super) fn remove(&mut self, id: &MemberId<S>) -> bool {
        let is_empty = match self {
            Self::None => true,
            Self::One(only, _) => only == id,
            Self::Many(members) => members.remove(id).is_some() && members.is_empty(),
        };
        if is_empty {
            *self = Self::None;
        }
        is_empty
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub(super) fn contains(&self, subscriber: &S) -> bool {
        match self {
            Self::None => false,
            Self::One((only, _), _) => only == subscriber,
            Self::Many(members) => {
                members.range((subscriber.clone(), 0)..=(subscriber.clone(), u32::MAX)).next().is_some()
            }
        }
    }

    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(&S, &T)) {
        match self {
            Self::None => {}
            Self::One((subscriber, _), value) => visit(subscriber, value),
            Self::Many(members) => members.iter().for_each(|((subscriber, _), value)| visit(subscriber, value)),
        }
    }
}
