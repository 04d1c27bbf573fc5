//! What a client may ask of this broker beyond standard AMQP.

/// A property of a client's open. The connection is refused unless its login is in the namespace that this names.
pub const EXPECTED_NAMESPACE: &str = "moorline:namespace";

/// A link that desires this capability gets a property of the same name if attaching it created a queue.
pub const CREATED_QUEUE: &str = "moorline:created";

/// A receiver that desires this is refused where attaching would empty a durable subscription, by giving it another
/// topic or filter.
pub const KEEP_SUBSCRIPTION: &str = "moorline:keep-subscription";
