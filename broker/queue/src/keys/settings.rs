//! Which keys a queue wants. These settings are stored by name.

use std::sync::Arc;

use moorline_amqp::message::KeyFields;
use moorline_model::{Deduplication, Policy};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeySettings {
    pub ignores_groups: bool,
    pub group_property: Option<Arc<str>>,
    /// Set if the policy has `deduplication`. Without that, only `_AMQ_DUPL_ID` is an id.
    pub deduplication_window_ms: Option<u64>,
    pub id_property: Option<Arc<str>>,
    pub last_value_property: Option<Arc<str>>,
}

impl KeySettings {
    pub(crate) const DEFAULT: &Self = &Self {
        ignores_groups: false,
        group_property: None,
        deduplication_window_ms: None,
        id_property: None,
        last_value_property: None,
    };

    /// `None` stands for the defaults.
    pub fn of(policy: &Policy) -> Option<Arc<Self>> {
        let (groups, deduplication) = (policy.groups.as_deref(), policy.deduplication.as_deref());
        let settings = Self {
            ignores_groups: groups.is_some_and(|it| it.enabled == Some(false)),
            group_property: groups.and_then(|it| it.property.as_deref()).map(Arc::from),
            deduplication_window_ms: deduplication.map(|it| it.window_ms.unwrap_or(Deduplication::DEFAULT_WINDOW_MS)),
            id_property: deduplication
                .and_then(|it| it.property.as_deref())
                .filter(|&name| name != KeyFields::DUPLICATE_ID)
                .map(Arc::from),
            last_value_property: policy.last_value.as_ref().map(|it| it.property.as_str().into()),
        };
        (settings != *Self::DEFAULT).then(|| Arc::new(settings))
    }

    pub(crate) fn window_ms(&self) -> u64 {
        self.deduplication_window_ms.unwrap_or(Deduplication::DEFAULT_WINDOW_MS)
    }
}
