//! Settings and topology as plain data, shared by the broker, the operator and the manifest reader.
//!
//! ```text
//! manifests ─▶ Resource ─▶ admin API ─▶ topology group ─▶ QueueSettings ─▶ data group
//!                                            └─▶ Live ─▶ status
//! ```
//!
//! These types are stored and sent by field name, so rename and remove none. A new field or variant needs a new
//! [`ClusterVersion`]: see "Changing a format" in `docs/architecture.md`.

pub mod admin;
pub mod audit;
pub mod backup;
mod bodies;
mod cost;
mod error;
pub mod export;
pub mod extensions;
mod filter;
mod ids;
mod issuer;
mod link;
pub mod membership;
pub mod metrics;
pub mod names;
pub mod packed;
mod password;
mod policy;
mod profile;
mod quota;
mod resource;
mod shared_policy;
mod stream;
pub mod text;
mod version;
pub mod words;

pub use bodies::{Bodies, BodiesBuilder, BodyRange};
pub use cost::{Cost, Shortage, fits_share, share_of};
pub use error::{Error, ErrorKind};
pub use filter::{FilterSpec, HeadersBinding, Scalar, Subscription};
pub use ids::{
    EntryIndex, GroupId, MAX_NODES, NodeId, Pod, QueueId, TOPOLOGY_GROUP, is_memory, memory_group, memory_home,
};
pub use issuer::{
    IssuerSettings, KUBERNETES_ISSUER, MAX_ISSUER_NAME_BYTES, PUBLIC_KEY_ALGORITHMS, SHARED_SECRET_ALGORITHMS, is_token,
};
pub use link::{LinkId, Protocol, Role, ScopeId, TransactionId};
pub use password::{Verifier, password_in};
pub use policy::{
    AccessType, DeadLetter, DeadLetterStrategy, Deduplication, DelayedRetry, Groups, LastValue, Limits, Overflow,
    Paused, Policy, RetryType,
};
pub use profile::{AdminAccess, CreateRights, OidcRule, PreviousPassword, ProfileLimits, ProfileSpec, Templates};
pub use resource::{
    DeletionPolicy, ExchangeKind, ExchangeSpec, HashInput, HashProperty, Kind, Manager, QueueSpec, Resource,
    ResourceKey, Spec, StreamSpec, TopicEndpointSpec, TopicSpec,
};
pub use shared_policy::SharedPolicy;
pub use stream::{Offset, ReaderName, Retention, Start};
pub use version::ClusterVersion;

/// The namespace of a manifest that names none, and of a broker outside Kubernetes.
pub const DEFAULT_NAMESPACE: &str = "default";

/// Topics that every namespace has without declaring them.
pub const BUILT_IN_TOPICS: [&str; 5] = ["amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"];

/// Where a namespace's failed messages go by default. The broker makes it when it is first needed.
pub const DEAD_MESSAGE_QUEUE: &str = "#DEAD_MSG_QUEUE";

/// The largest message that the broker takes, whatever a queue's own limit says.
pub const MAX_MESSAGE_BYTES: u64 = 16 << 20;
