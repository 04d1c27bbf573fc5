//! The live topology, as far as resources can express it.

use serde::{Deserialize, Serialize};

use crate::Spec;
use crate::admin::Listed;

/// `GET` answers an [`Export`].
pub const EXPORT_PATH: &str = "/api/v1/export";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Export {
    pub declared: Vec<Listed>,
    pub created: Vec<Created>,
    pub remarks: Vec<Remark>,
}

/// What a client created, as the spec that would take it over unchanged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Created {
    pub namespace: String,
    pub spec: Spec,
}

/// Something that resources cannot express, or not in full.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    pub namespace: String,
    /// Such as `queue "orders"`.
    pub subject: String,
    pub message: String,
}
