//! What the conversions from the model to the resource types share.

/// Why no manifest can express a spec.
pub type Unwritable = &'static str;

/// Caps a limit at Kubernetes' largest integer, which no count comes near.
pub fn capped(limit: Option<u64>) -> Option<u64> {
    limit.map(|limit| limit.min(i64::MAX as u64))
}

pub fn unless_default<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
