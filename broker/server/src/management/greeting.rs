//! What the broker says of itself in its open.

use crate::broker::Broker;

/// The oldest version whose clients declare every setting that we have.
const RABBITMQ_VERSION: &str = "4.3.0";

/// RabbitMQ's clients refuse any other product, or a version that they take for an old one.
pub(crate) fn product_properties(broker: &Broker) -> Vec<(&str, &str)> {
    let (product, version) = ("Moorline", env!("CARGO_PKG_VERSION"));
    if !broker.rabbitmq_compat {
        return vec![("product", product), ("version", version)];
    }
    vec![
        ("product", "RabbitMQ"),
        ("version", RABBITMQ_VERSION),
        ("node", &broker.node_name),
        ("moorline-product", product),
        ("moorline-version", version),
    ]
}
