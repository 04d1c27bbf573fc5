//! What RabbitMQ's clients ask for in a receiver's attach, and expect on its link or after their open.

use bytes::Bytes;
use moorline_amqp::message::{ExchangeRoute, merge_annotations, times_died_of};
use moorline_amqp::{Attach, Connection, Encoded, RemoteOpen, Terminus};
use moorline_metadata::QueueRecord;
use moorline_model::{Error, ErrorKind, LinkId};
use moorline_queue::{Consumption, Delivery, Reason};
use moorline_routing::{Address, Form, Side};

/// The second is how Artemis and Qpid Broker-J spell it.
const PRIORITY: [&str; 2] = ["rabbitmq:priority", "priority"];
const CONSUMER_TIMEOUT: &str = "rabbitmq:consumer-timeout";
const ACTIVE: &str = "rabbitmq:active";

/// Whether this may be RabbitMQ's Python client with a virtual host. Told of a refusal in a close, it tries again for
/// ever and never returns. It fails only if the broker hangs up, as RabbitMQ does.
pub(crate) fn retries_refused_vhost(open: &RemoteOpen) -> bool {
    let is_uuid = open.container_id.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    is_uuid && open.properties.is_empty() && vhost_in(open.hostname.as_deref()).is_some()
}

/// The priority and the timeout in an attach's properties.
pub(crate) fn asked_consumption(attach: &Attach) -> Result<Consumption, Error> {
    let mut consumption = Consumption::default();
    for (key, value) in attach.properties.iter().map(|(key, value)| (key, value.value())) {
        let wrong = |expected| Error::invalid(format!("the link property {key} must be {expected}"));
        if PRIORITY.contains(&key.as_str()) && !value.is_null() {
            let priority = value.as_i64().and_then(|number| number.try_into().ok());
            consumption.priority = priority.ok_or_else(|| wrong("an integer of 32 bits"))?;
        } else if key == CONSUMER_TIMEOUT && !value.is_null() {
            let timeout_ms = value.as_u64().filter(|&timeout_ms| timeout_ms > 0);
            consumption.timeout_ms = Some(timeout_ms.ok_or_else(|| wrong("at least 1, in milliseconds"))?);
        }
    }
    Ok(consumption)
}

/// RabbitMQ attaches without a filter that it cannot compile. Its Java client then fails with these words, and
/// applications have nothing else to tell that failure by.
pub(crate) fn filter_refusal(error: Error) -> Error {
    match error.kind {
        ErrorKind::Invalid => Error::invalid(format!("the filters do not match what the broker can apply: {error}")),
        _ => error,
    }
}

/// A receiver with one of RabbitMQ's addresses, on a broker that passes for RabbitMQ.
pub(crate) struct RabbitMqReceiver {
    /// The encoded `x-exchange` and `x-routing-key` for messages that have none. The Python client counts on them.
    pub labels: Bytes,
    /// Only a quorum queue counts deliveries in annotations, and says who is active.
    pub is_quorum: bool,
    active: Option<bool>,
    told_active: Option<bool>,
    has_had_flow: bool,
}

/// What RabbitMQ says of a message that has been out before.
pub(crate) struct History {
    pub delivery_count: u32,
    pub annotations: Option<Bytes>,
}

impl RabbitMqReceiver {
    pub fn of(source: &Terminus, queue: &QueueRecord) -> Option<Self> {
        let address = source.address.as_deref().and_then(|address| Address::parse(address, Side::Source, None).ok());
        let key = match &address {
            Some(address) if address.form == Form::RabbitMq => &address.name,
            _ if source.has_capability(VOLATILE_QUEUE) => "",
            _ => return None,
        };
        let labels = Bytes::copy_from_slice(ExchangeRoute { exchange: "", key }.annotations().as_bytes());
        let is_quorum = queue.is_quorum() && !queue.is_stream();
        Some(Self { labels, is_quorum, active: None, told_active: None, has_had_flow: false })
    }

    pub fn note_flow(&mut self) {
        self.has_had_flow = true;
    }

    pub fn note_activity(&mut self, active: bool) {
        self.active = Some(active);
    }

    /// Tells the client of a change. It is ready to hear of one once it has sent a flow.
    pub fn report_activity(&mut self, link: LinkId, engine: &mut Connection) {
        if let Some(active) = self.active.filter(|_| self.has_had_flow && self.active != self.told_active) {
            self.told_active = Some(active);
            engine.send_flow_properties(link, &[(ACTIVE.to_owned(), Encoded::bool(active))]);
        }
    }

    /// A dead letter's count includes the rejections that it died of.
    pub fn history(&self, delivery: &Delivery, message: &[u8]) -> History {
        let delivery_count = delivery.delivery_count.saturating_add(times_died_of(message, Reason::Rejected.as_str()));
        let counts = [("x-acquired-count", delivery.acquisitions()), ("x-delivery-count", delivery_count)];
        let is_told = self.is_quorum && delivery.acquisitions() > 0;
        let counts = counts.into_iter().filter(|&(_, count)| is_told && count > 0);
        let counts: Vec<_> = counts.map(|(key, count)| (Encoded::symbol(key), Encoded::long(count.into()))).collect();
        let annotations = match counts.is_empty() {
            true => delivery.annotations.clone(),
            false => Some(merge_annotations(delivery.annotations.as_deref(), Encoded::map(&counts).as_bytes())),
        };
        History { delivery_count, annotations }
    }
}

/// RabbitMQ's clients name a virtual host as the hostname `vhost:NAME`.
pub(crate) fn vhost_in(hostname: Option<&str>) -> Option<&str> {
    hostname?.strip_prefix("vhost:")
}

/// What RabbitMQ's clients call a temporary queue for replies. They take only addresses in their own form.
pub(crate) const VOLATILE_QUEUE: &str = "rabbitmq:volatile-queue";
