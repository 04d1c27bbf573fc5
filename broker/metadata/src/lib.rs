//! What exists, who may use it, and where a message goes. Nothing here does I/O or reads a clock.
//!
//! ```text
//! TopologyCommand ─▶ Topology ─▶ Update ─▶ RoutingTable ─▶ Destination ─▶ Route ─▶ queues
//!                    replicated            on each pod     an address      a message
//! ```

mod access;
mod dead_letter_target;
mod destination;
mod identity;
pub mod limits;
mod lookup;
mod route;
mod routing_table;
mod topology;

pub use access::{Need, Profile, Proof, TokenProof, TokenRule, profile_removed};
pub use dead_letter_target::{DeadLetterWay, check_dead_letter_target, dead_letter_queues};
pub use destination::{
    Destination, Named, Place, can_create, check_reach, concerns_publisher, copied_to, for_publishing, missing_queue,
    retained, serving_queue, temporary, what_is_named,
};
pub use identity::Identity;
pub use lookup::{
    check_name_length, check_not_exclusive, check_version, exchange_kind, existing_queue, find_exchange, find_queue,
    no_such_queue, validate_queue, validate_request,
};
pub use route::{Hop, Progress, Route, extra_keys};
pub use routing_table::{Compiled, Consequences, Namespace, QueueEntry, Revision, RoutingTable, definition_bytes};
pub use topology::{
    Admission, Creation, DataGroup, Declaration, Ending, Exchange, ExchangeBinding, ExchangeKind, Holder, Lifetime,
    LifetimePolicy, LinkName, Managed, Placement, PlacementCommand, QueueKey, QueueName, QueueRecord, Replica,
    Resources, SaltSeed, Source, Storage, Subject, TopicRecord, Topology, TopologyCommand, Update, audit, queue_key,
};
