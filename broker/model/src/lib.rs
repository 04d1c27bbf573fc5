//! Settings and topology as plain data, shared by the broker, the operator and the manifest reader.
//!
//! ```text
//! manifests ─▶ Resource ─▶ admin API ─▶ topology group ─▶ QueueSettings ─▶ data group
//!                                            └─▶ Live ─▶ status
//! ```
//!
//! These types are stored and sent by field name. Add fields with defaults; rename and remove none.

pub mod admin;
mod bodies;
mod filter;
mod ids;
mod password;
mod policy;
mod profile;
mod resource;

pub use bodies::{Bodies, BodiesBuilder, BodyRange};
pub use filter::{FilterSpec, HeadersBinding, Scalar, Subscription};
pub use ids::{EntryIndex, GroupId, QueueId};
pub use password::Verifier;
pub use policy::{AccessType, Limits, Overflow, Policy};
pub use profile::{CreateRights, ProfileSpec, Templates};
pub use resource::{
    DeletionPolicy, Kind, Manager, QueueSpec, Resource, ResourceKey, Spec, TopicEndpointSpec, TopicSpec,
};

/// The namespace of a manifest that names none, and of a broker outside Kubernetes.
pub const DEFAULT_NAMESPACE: &str = "default";

/// Topics that every namespace has without declaring them.
pub const BUILT_IN_TOPICS: [&str; 4] = ["amq.direct", "amq.fanout", "amq.match", "amq.topic"];

/// The largest message that the broker takes, whatever a queue's own limit says.
pub const MAX_MESSAGE_BYTES: u64 = 16 << 20;
