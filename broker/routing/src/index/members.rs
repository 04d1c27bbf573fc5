//! The subscriptions filed in one place of the index.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_model::QueueId;

use crate::Filter;

/// A queue, and the position of one of its subscriptions.
pub(super) type MemberId = (QueueId, u32);

/// Most places hold one subscription, which then needs no allocation.
#[derive(Debug, Default)]
pub(super) enum Members<T = Arc<Filter>> {
    #[default]
    None,
    One(MemberId, T),
    Many(BTreeMap<MemberId, T>),
}

impl<T> Members<T> {
    /// `id` must not be here yet.
    pub(super) fn insert(&mut self, id: MemberId, value: T) {
        *self = match std::mem::replace(self, Self::None) {
            Self::None => Self::One(id, value),
            Self::One(first_id, first) => Self::Many([(first_id, first), (id, value)].into()),
            Self::Many(mut members) => {
                members.insert(id, value);
                Self::Many(members)
            }
        };
    }

    /// Returns whether none is left.
    pub(super) fn remove(&mut self, id: MemberId) -> bool {
        let is_empty = match self {
            Self::None => true,
            Self::One(only, _) => *only == id,
            Self::Many(members) => members.remove(&id).is_some() && members.is_empty(),
        };
        if is_empty {
            *self = Self::None;
        }
        is_empty
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub(super) fn contains(&self, queue: QueueId) -> bool {
        match self {
            Self::None => false,
            Self::One((only, _), _) => *only == queue,
            Self::Many(members) => members.range((queue, 0)..=(queue, u32::MAX)).next().is_some(),
        }
    }

    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(QueueId, &T)) {
        match self {
            Self::None => {}
            Self::One((queue, _), value) => visit(*queue, value),
            Self::Many(members) => members.iter().for_each(|((queue, _), value)| visit(*queue, value)),
        }
    }
}
