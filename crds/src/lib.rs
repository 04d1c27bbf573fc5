//! Moorline's Kubernetes resources, and their translation to the broker's model.
//!
//! ```text
//! Rust types ─▶ definitions ─▶ *.yaml ─▶ API server ─▶ operator ─┐
//!                    │                                           ├─▶ Declaration ─▶ model::Resource
//!                    └─▶ schema check ◀─ manifests ◀─ files ─────┘
//! ```
//!
//! Manifest files are checked against the very schemas that the API server gets. What CEL adds to those is
//! repeated in `moorline_routing::validate`, which the admin API runs too.

mod age;
mod backup;
mod bounds;
mod broker;
mod broker_status;
mod client_profile;
mod columns;
mod declaration;
mod definitions;
mod duration;
mod editor_schema;
mod from_model;
mod headers;
mod issuer;
pub mod manifests;
mod namespace_selector;
mod overrides;
mod policy;
mod queue;
mod quotas;
mod reference;
mod rules;
mod service;
mod size;
mod status;
mod stream;
mod subscription;
mod topic;
mod topic_endpoint;

pub use backup::{Backup, BackupStatus, S3};
pub use bounds::MAX_REPLICAS;
pub use broker::{Broker, BrokerRef, BrokerSpec, ClientCa, Storage};
pub use broker_status::{BrokerStatus, RetainedQueue, RetainedQueues};
pub use client_profile::SecretKeyRef;
pub use declaration::{Declaration, Invalid};
pub use definitions::{TOPOLOGY_KINDS, api_resource, definition_files, definitions};
pub use issuer::{OidcIssuer, SecretKey, check_issuers};
pub use overrides::{Override, Overrides};
pub use reference::{REFERENCE_PATH, refresh_reference};
pub use service::ServiceSettings;
pub use size::Size;
pub use status::{Binding, Placement, Status};

const GROUP: &str = "moorline.dev";
/// A regular expression for a namespace's name.
const NAMESPACE_FORM: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const NAMESPACE_OR_ALL_FORM: &str = r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$";
const API_VERSION: &str = "moorline.dev/v1";
