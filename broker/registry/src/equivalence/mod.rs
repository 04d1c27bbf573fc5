//! Compares a client's declaration with what exists.
//!
//! What a client declared has to be declared again with the same values, as in RabbitMQ. A resource only has to have
//! all that is asked for, and where it does not, the difference says what to add to its manifest.

mod exchanges;
mod manifest;
mod queues;
mod settings;

use moorline_amqp::Encoded;
use moorline_model::Error;

pub use self::exchanges::exchange_difference;
pub(crate) use self::exchanges::gains_alternate;
pub(crate) use self::manifest::{Manifest, subscription_in_yaml};
pub use self::queues::{EXCLUSIVE, queue_difference};

/// The first thing in which a declaration differs.
#[derive(Debug)]
pub struct Difference {
    /// A property or an argument, by RabbitMQ's name.
    pub name: &'static str,
    pub detail: Detail,
}

#[derive(Debug)]
pub enum Detail {
    Values {
        received: Option<Encoded>,
        current: Option<Encoded>,
    },
    /// What to change, where the settings did not come from a declaration.
    Remedy(String),
}

impl Difference {
    fn of_flag(name: &'static str, received: bool, current: bool) -> Option<Self> {
        let [received, current] = [received, current].map(|flag| if flag { "true" } else { "false" });
        Self::of_text(name, Some(received), Some(current))
    }

    fn of_text(name: &'static str, received: Option<&str>, current: Option<&str>) -> Option<Self> {
        let values =
            || Detail::Values { received: received.map(Encoded::string), current: current.map(Encoded::string) };
        (received != current).then(|| Self { name, detail: values() })
    }

    /// `what` is `queue` or `exchange`.
    pub(crate) fn into_error(self, what: &str, name: &str) -> Error {
        let remedy = if let Detail::Remedy(remedy) = self.detail { format!(": {remedy}") } else { String::new() };
        Error::conflict(format!("the {what} {name:?} exists, and differs in `{}`{remedy}", self.name))
    }
}
