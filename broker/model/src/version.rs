//! The cluster version: which formats the pods may store and send.

use std::fmt;

use serde::{Deserialize, Serialize};

/// All that changes between two releases shares one new version. A cluster rises to it once every pod can run it, and
/// never falls. Until then a pod stores and sends only what the version before reads.
///
/// The default is the first, which is what data and pods that name none have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ClusterVersion(pub u8);

impl ClusterVersion {
    pub const FIRST: Self = Self(1);
    pub const SECOND: Self = Self(2);
    /// The highest that this build can run.
    pub const NEWEST: Self = Self::SECOND;

    /// For `skip_serializing_if`: the first version stores no number.
    pub fn is_first(&self) -> bool {
        *self == Self::FIRST
    }
}

impl Default for ClusterVersion {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for ClusterVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
