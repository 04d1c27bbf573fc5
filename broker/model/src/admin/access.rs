//! Who a caller of the admin API is, and what there is to call.

use serde::{Deserialize, Serialize};

use crate::AdminAccess;

/// `GET` answers an [`AccessView`].
pub const ACCESS_PATH: &str = "/api/v1/access";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessView {
    /// As the audit trail names the caller.
    pub who: String,
    pub subject: Option<String>,
    /// Unset for a caller that reaches all.
    pub namespace: Option<String>,
    pub admin: AdminAccess,
    pub routes: Vec<RouteView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteView {
    pub method: String,
    pub path: String,
    /// `View`, `Operate` or `AdminToken`.
    pub needs: String,
}
