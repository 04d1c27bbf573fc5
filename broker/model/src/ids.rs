use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A Raft group.
    GroupId(u32)
}

number! {
    /// A pod's place among its peers, counted from 0.
    NodeId(u32)
}

number! {
    /// A position in one group's Raft log.
    EntryIndex(u64)
}

number! {
    /// A queue or a subscription's queue. Ids are never reused.
    QueueId(u64)
}
