//! RabbitMQ's words for a queue or an exchange, and for what can be wrong with a request about one.

use std::fmt;

use moorline_amqp::{Data, Encoded};
use moorline_amqp091::{Code, Fault};
use moorline_core::Requester;
use moorline_model::{Error, ErrorKind};
use moorline_registry::{Detail, Difference, EXCLUSIVE, IN_EXCLUSIVE_USE};
use moorline_routing::is_queue_name;

use super::RESERVED_PREFIX;
use crate::faults::channel_fault;

/// What is sure to fit in a reply text, after the longest name of a code.
const TEXT_BYTES: usize = u8::MAX as usize - "PRECONDITION_FAILED - ".len();

/// It is shown as `queue 'orders' in vhost '/'`.
#[derive(Clone, Copy)]
pub(super) struct Named<'a> {
    requester: &'a Requester,
    what: &'static str,
    name: &'a str,
}

impl<'a> Named<'a> {
    pub fn queue(requester: &'a Requester, name: &'a str) -> Self {
        Self { requester, what: "queue", name }
    }

    pub fn exchange(requester: &'a Requester, name: &'a str) -> Self {
        Self { requester, what: "exchange", name }
    }

    /// Whether the error says that there is no such thing. Nothing has a name that is invalid.
    pub fn is_missing(self, error: &Error) -> bool {
        matches!(error.kind, ErrorKind::NotFound | ErrorKind::Deleted)
            || (error.kind == ErrorKind::Invalid && self.has_invalid_name())
    }

    pub fn fault(self, error: Error) -> Fault {
        match error.kind {
            _ if self.is_missing(&error) => self.not_found(),
            ErrorKind::Locked if error.description.ends_with(IN_EXCLUSIVE_USE) => {
                Fault::new(Code::AccessRefused, format!("{self} {IN_EXCLUSIVE_USE}"))
            }
            ErrorKind::Locked => self.locked(),
            ErrorKind::Unauthorized => explained(Code::AccessRefused, format!("access to {self} refused"), error),
            _ => channel_fault(error),
        }
    }

    /// For a request that needs the queue's leader. The connection's other queues may well have theirs, so only the
    /// channel closes, with the code that RabbitMQ gives for a queue whose node is down.
    pub fn uncounted(self, error: Error) -> Fault {
        match error.kind {
            ErrorKind::Unavailable => explained(Code::NotFound, format!("{self} is down or inaccessible"), error),
            _ => self.fault(error),
        }
    }

    pub fn not_found(self) -> Fault {
        let is_retained = || {
            let table = self.requester.broker.node.table.read();
            table.queue(&self.requester.client.namespace, self.name).is_some_and(|entry| entry.record.is_retained())
        };
        match self.what == "queue" && is_retained() {
            true => Fault::new(Code::NotFound, format!("no {self}: its resource was removed; apply that again")),
            false => Fault::new(Code::NotFound, format!("no {self}")),
        }
    }

    pub fn reserved(self) -> Fault {
        let Self { what, name, .. } = self;
        Fault::new(Code::AccessRefused, format!("{what} name '{name}' contains reserved prefix '{RESERVED_PREFIX}*'"))
    }

    /// As in RabbitMQ, it closes the connection.
    pub fn not_for_streams(self, method: &str) -> Fault {
        Fault::new(Code::NotImplemented, format!("{method} not supported by stream queues {self}"))
    }

    pub fn in_use(self) -> Fault {
        Fault::precondition(format!("{self} in use"))
    }

    pub fn invalid_argument(self, argument: &str, why: impl fmt::Display) -> Fault {
        Fault::precondition(format!("invalid arg '{argument}' for {self}: {why}"))
    }

    /// For an error in reading arguments. Its description has the argument between backquotes.
    pub fn unreadable(self, error: Error) -> Fault {
        match error.description.split('`').nth(1) {
            Some(argument) => self.invalid_argument(argument, &error),
            None => channel_fault(error),
        }
    }

    pub fn inequivalent(self, Difference { name, detail }: Difference) -> Fault {
        let start = format!("inequivalent arg '{name}' for {self}");
        match detail {
            _ if name == EXCLUSIVE => self.locked(),
            Detail::Remedy(remedy) => explained(Code::PreconditionFailed, start, remedy),
            Detail::Values { received, current } => {
                let has_both = received.is_some() && current.is_some();
                let [received, current] = [received, current].map(|value| shown(value, has_both));
                Fault::precondition(format!("{start}: received {received} but current is {current}"))
            }
        }
    }

    fn locked(self) -> Fault {
        let text = format!(
            "cannot obtain exclusive access to locked {self}. It could be originally declared on another connection or \
             the exclusive property value does not match that of the original declaration."
        );
        Fault::new(Code::ResourceLocked, text)
    }

    /// The names of the built-in exchanges are the only ones that an exchange may have and a queue may not.
    fn has_invalid_name(self) -> bool {
        !is_queue_name(self.name) && (self.what == "queue" || !self.name.starts_with(RESERVED_PREFIX))
    }
}

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vhost = self.requester.client.vhost.as_deref().unwrap_or("/");
        write!(f, "{} '{}' in vhost '{vhost}'", self.what, self.name)
    }
}

/// RabbitMQ's words and then ours. Where both do not fit, ours stay, as they have the remedy.
fn explained(code: Code, start: String, why: impl fmt::Display) -> Fault {
    let whole = format!("{start}: {why}");
    if whole.len() <= TEXT_BYTES { Fault::new(code, whole) } else { Fault::new(code, why) }
}

/// RabbitMQ names a value's type where the other side has no value.
fn shown(value: Option<Encoded>, is_bare: bool) -> String {
    let Some(value) = value else { return "none".to_owned() };
    let integer = |number: i128| (number.to_string(), if i32::try_from(number).is_ok() { "signedint" } else { "long" });
    let (text, kind) = match value.value().data() {
        Data::Bool(flag) => (flag.to_string(), "bool"),
        Data::Signed(number) => integer(number.into()),
        Data::Unsigned(number) => integer(number.into()),
        Data::String(text) | Data::Symbol(text) => (text.to_owned(), "longstr"),
        _ => return "a value of another type".to_owned(),
    };
    if is_bare { format!("'{text}'") } else { format!("the value '{text}' of type '{kind}'") }
}
