//! What a Broker's owner allows each namespace.

use std::collections::BTreeMap;

use moorline_model::admin as model;
use moorline_routing::limits::MAX_MEMBER_COUNT;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::size::Size;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quotas {
    /// The quota of each namespace by itself, wherever its own leaves a field unset.
    default: Option<Quota>,
    /// Quotas by the name of the namespace.
    namespaces: Option<BTreeMap<String, Quota>>,
}

/// One namespace's bounds, over all pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Quota {
    /// The most bytes in all its queues and subscriptions, such as 1Gi. Unlimited by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_by_pattern")]
    max_bytes: Option<Size>,
    /// The most queues and subscriptions, be they declared, retained or created by clients. Unlimited by default.
    max_queues: Option<u64>,
    /// The most connections. Unlimited by default.
    max_connections: Option<u64>,
    /// The fewest pods that a new durable queue or subscription is placed on. A resource that asks for fewer is refused.
    #[schemars(range(min = 1, max = MAX_MEMBER_COUNT))]
    min_member_count: Option<u8>,
}

/// In a map, the API server deems a size's usual CEL rule too costly.
fn size_by_pattern(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "pattern": Size::positive_form()})
}

impl Quotas {
    /// The error says what a size must be.
    pub fn to_model(&self) -> Result<model::Quotas, &'static str> {
        let namespaces = self.namespaces.iter().flatten().map(|(name, quota)| Ok((name.clone(), quota.to_model()?)));
        Ok(model::Quotas {
            default: self.default.clone().unwrap_or_default().to_model()?,
            namespaces: namespaces.collect::<Result<_, &str>>()?,
        })
    }
}

impl Quota {
    fn to_model(&self) -> Result<model::Quota, &'static str> {
        let max_bytes = self.max_bytes.as_ref().map(Size::bytes).transpose()?;
        Ok(model::Quota {
            max_bytes,
            max_queues: self.max_queues,
            max_connections: self.max_connections,
            min_member_count: self.min_member_count,
        })
    }
}
