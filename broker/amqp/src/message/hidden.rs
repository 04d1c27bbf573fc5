//! Delivery annotations that tell the broker about a message from another protocol. They are stored with it, and no
//! consumer is sent them. A publisher on 1.0 may write them too, so none of them grants anything.

use crate::Value;

/// The routing keys to use in place of `x-cc`, since some of them are blind copies.
pub const EXTRA_KEYS: &str = "x-opt-all-cc";
/// A map of further headers for exchanges to route by.
pub const HEADERS: &str = "x-opt-headers";
/// `group-id` holds something else, and makes no message group.
pub const NO_GROUP: &str = "x-opt-no-group";

pub(super) fn get<'a>(delivery_annotations: Value<'a>, key: &str) -> Option<Value<'a>> {
    delivery_annotations.as_map()?.get(key)
}
