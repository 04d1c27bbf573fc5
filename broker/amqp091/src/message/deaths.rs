//! The header `x-death`, made from the annotation `x-opt-deaths`.

use moorline_amqp::limits::MAX_DEATHS;
use moorline_amqp::{Data, Entries, Items, Value};

use super::fields::FieldWriter;
use super::ids::Text;
use crate::limits::MAX_DEATH_KEYS;

/// A dead letter's deaths, latest first. A client on 1.0 may have forged them.
pub(super) struct Deaths<'a> {
    deaths: Vec<Death<'a>>,
    /// The keys in `CC`.
    extra_keys: Vec<&'a [u8]>,
}

struct Death<'a> {
    queue: &'a [u8],
    reason: &'a [u8],
    count: i64,
    first_unix_ms: i64,
    exchange: &'a [u8],
    keys: Vec<&'a [u8]>,
    ttl_ms: Option<u64>,
}

impl<'a> Deaths<'a> {
    /// Only a queue that dead-letters as RabbitMQ does records a route. Any other leaves the message's own as it is,
    /// so that is the one by which it came.
    pub fn read(record: Value<'a>, exchange: &'a str, key: Option<&'a str>, cc: Option<Value<'a>>) -> Option<Self> {
        let maps = items(Some(record)).take(MAX_DEATHS).filter_map(Value::as_map);
        let deaths: Vec<_> = maps.filter_map(|death| Death::read(&death, exchange, key)).collect();
        (!deaths.is_empty()).then(|| Self { deaths, extra_keys: keys(cc) })
    }

    /// The exchanges of the first and the last death.
    pub fn exchanges(&self) -> [&'a [u8]; 2] {
        [self.deaths[self.deaths.len() - 1].exchange, self.deaths[0].exchange]
    }

    pub fn write(&self, writer: &mut FieldWriter) -> Option<()> {
        // A message has its `CC` keys until a queue's dead-letter key replaces its own.
        let own_keys = &self.deaths.last()?.keys;
        writer.array(|writer| {
            self.deaths.iter().try_for_each(|death| {
                let has_own_key = death.keys.len() == 1 && death.keys == *own_keys;
                writer.table(|writer| death.write(if has_own_key { &self.extra_keys } else { &[] }, writer))
            })
        })
    }
}

impl<'a> Death<'a> {
    fn read(death: &Entries<'a>, exchange: &'a str, key: Option<&'a str>) -> Option<Self> {
        let get = |name| death.clone().get(name);
        let text = |name| get(name).and_then(Value::text_bytes);
        let queue = text("queue")?;
        Some(Self {
            queue,
            reason: text("reason")?,
            count: get("count").and_then(Value::as_i64).unwrap_or(1),
            first_unix_ms: get("first-time").and_then(Value::as_i64).unwrap_or(0),
            exchange: text("exchange").unwrap_or(exchange.as_bytes()),
            keys: get("routing-keys").map_or_else(|| vec![key.map_or(queue, str::as_bytes)], |list| keys(Some(list))),
            ttl_ms: get("ttl").and_then(Value::as_u64),
        })
    }

    fn write(&self, extra_keys: &[&[u8]], writer: &mut FieldWriter) -> Option<()> {
        if let Some(ttl_ms) = self.ttl_ms {
            writer.name(b"original-expiration")?.text(Text::of_number(ttl_ms).as_bytes())?;
        }
        writer.name(b"count")?.long(self.count)?;
        writer.name(b"reason")?.text(self.reason)?;
        writer.name(b"queue")?.text(self.queue)?;
        writer.name(b"time")?.timestamp(self.first_unix_ms)?;
        writer.name(b"exchange")?.text(self.exchange)?;
        let mut keys = self.keys.iter().chain(extra_keys);
        writer.name(b"routing-keys")?.array(|writer| keys.try_for_each(|key| writer.text(key)))
    }
}

fn keys(list: Option<Value<'_>>) -> Vec<&[u8]> {
    items(list).take(MAX_DEATH_KEYS).filter_map(Value::text_bytes).collect()
}

fn items(list: Option<Value<'_>>) -> Items<'_> {
    match list.map(Value::data) {
        Some(Data::Array(items) | Data::List(items)) => items,
        _ => Items::default(),
    }
}
