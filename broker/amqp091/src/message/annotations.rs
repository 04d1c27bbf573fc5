//! Which headers are which message annotations.

pub(super) const CC: &[u8] = b"CC";
pub(super) const BCC: &[u8] = b"BCC";

pub(super) const EXCHANGE: &[u8] = moorline_amqp::message::EXCHANGE.as_bytes();
pub(super) const ROUTING_KEY: &[u8] = moorline_amqp::message::ROUTING_KEY.as_bytes();
pub(super) const EXTRA_KEYS: &[u8] = b"x-cc";
pub(super) const TYPE: &[u8] = b"x-basic-type";
pub(super) const TTL: &[u8] = b"x-opt-ttl";
pub(super) const DEATHS: &[u8] = b"x-opt-deaths";
pub(super) const REDRIVES: &[u8] = b"x-opt-redrive-count";

/// The delivery annotation with the original properties.
pub(super) const ORIGINAL: &[u8] = b"x-opt-basic-properties";

#[inline]
pub(super) fn is_extension(name: &[u8]) -> bool {
    name.starts_with(b"x-")
}

/// Whether the annotation stands for a property, a route or a record, and so is no header under its own name.
#[inline]
fn is_internal(name: &[u8]) -> bool {
    matches!(name, EXCHANGE | ROUTING_KEY | EXTRA_KEYS | TTL | DEATHS)
        || name.starts_with(b"x-basic-")
        || name.starts_with(b"x-opt-rejection-")
}

/// Whether the broker would act on an annotation of this name, so that a header must not become one.
#[inline]
pub(super) fn is_reserved(name: &[u8]) -> bool {
    is_internal(name) || matches!(name, REDRIVES | b"x-opt-delivery-time" | b"x-opt-delivery-delay")
}

/// The name of the header that shows an annotation, if one does.
#[inline]
pub(super) fn header_name(annotation: &[u8]) -> Option<&[u8]> {
    match annotation {
        EXTRA_KEYS => Some(CC),
        name => (is_extension(name) && !is_internal(name)).then_some(name),
    }
}
