//! Moorline's Kubernetes resources, and their translation to the broker's model.
//!
//! ```text
//! Rust types ─▶ definitions ─▶ *.yaml ─▶ API server ─▶ operator ─┐
//!                    │                                           ├─▶ Declaration ─▶ model::Resource
//!                    └─▶ schema check ◀─ manifests ◀─ files ─────┘
//! ```
//!
//! Manifest files are checked against the very schemas that the API server gets. What CEL adds to those is
//! repeated in Rust, beside the rule.

mod bounds;
mod broker;
mod client_profile;
mod columns;
mod declaration;
mod definitions;
pub mod manifests;
mod policy;
mod queue;
mod size;
mod status;
mod topic;
mod topic_endpoint;

pub use broker::{Broker, BrokerRef, BrokerSpec, ServiceSettings, Storage};
pub use client_profile::SecretKeyRef;
pub use declaration::{Declaration, Invalid};
pub use definitions::{TOPOLOGY_KINDS, api_resource, definition_files, definitions};
pub use size::Size;
pub use status::{Binding, Status};

const GROUP: &str = "moorline.dev";
const API_VERSION: &str = "moorline.dev/v1";
