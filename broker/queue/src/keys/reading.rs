//! Reads keys from messages. The pod that sends a batch does this, so it may change without a new cluster version,
//! except for how a value is spelt as a key.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use moorline_amqp::message::KeyFields;
use moorline_amqp::{Data, Envelope, Value};
use moorline_model::{Bodies, QueueId};
use rangemap::RangeSet;

use super::column::{KeyColumn, Mark, Row, RowWriter, Source};
use super::settings::KeySettings;
use crate::limits::{KEY_BYTES, KEY_OVERHEAD_BYTES, UNINDEXED_PROPERTIES};

/// About the most that a message's keys take in the memory of one queue, which may or may not have the default settings.
pub fn key_bytes_of(message: &[u8], has_key_settings: bool) -> usize {
    let has_keys = has_key_settings || has_default_key(message);
    if has_keys { message.len().min(KEY_BYTES) + KEY_OVERHEAD_BYTES as usize } else { 0 }
}

fn has_default_key(message: &[u8]) -> bool {
    Envelope::read(message).has_key
}

impl KeyColumn {
    /// The keys that some messages need in their queues. Unless they are `published`, ids are not checked, and no
    /// message is refused for its key.
    pub(crate) fn read_all(
        bodies: &Bodies,
        routes: &[(QueueId, Range<u32>)],
        settings_of: impl Fn(QueueId) -> Option<Arc<KeySettings>>,
        published: bool,
        may_have_keys: bool,
    ) -> Vec<Self> {
        let has_default_keys = may_have_keys && bodies.iter().any(has_default_key);
        let mut wanted = BTreeMap::<Source, (Vec<QueueId>, RangeSet<u32>)>::new();
        for (queue, positions) in routes {
            let Some(settings) = settings_of(*queue).or_else(|| has_default_keys.then(Arc::default)) else { continue };
            for source in sources(&settings, has_default_keys, published) {
                let (queues, all_positions) = wanted.entry(source).or_default();
                queues.push(*queue);
                all_positions.insert(positions.clone());
            }
        }
        let mut reader = Reader { bodies, indexes: BTreeMap::new(), published };
        let column = |(source, (mut queues, positions)): (Source, (Vec<QueueId>, RangeSet<u32>))| {
            queues.sort_unstable();
            queues.dedup();
            let rows = reader.rows(&source, positions.into_iter().flatten());
            (!rows.is_empty()).then(|| Self { source, queues, rows: rows.into() })
        };
        wanted.into_iter().filter_map(column).collect()
    }
}

fn sources(settings: &KeySettings, has_default_keys: bool, published: bool) -> impl Iterator<Item = Source> {
    let (property, or_message_id) = (settings.group_property.clone(), settings.deduplication_window_ms.is_some());
    let group =
        (!settings.ignores_groups && (has_default_keys || property.is_some())).then_some(Source::Group { property });
    let id = (published && (has_default_keys || or_message_id))
        .then(|| Source::Id { property: settings.id_property.clone(), or_message_id });
    let last_value = settings.last_value_property.clone().map(|property| Source::LastValue { property });
    [group, id, last_value].into_iter().flatten()
}

struct Reader<'a> {
    bodies: &'a Bodies,
    /// The properties of the messages that have many, since each of a topic's subscribers may name another.
    indexes: BTreeMap<u32, HashMap<&'a str, Value<'a>>>,
    published: bool,
}

impl<'a> Reader<'a> {
    fn rows(&mut self, source: &Source, positions: impl Iterator<Item = u32>) -> Vec<u8> {
        let (mut writer, mut key) = (RowWriter::default(), Vec::new());
        for position in positions {
            key.clear();
            match self.read(source, position, &mut key) {
                _ if key.is_empty() => {}
                Mark::TooLong if !self.published => {}
                Mark::TooLong => writer.push(Row { position, key: &[], mark: Mark::TooLong }),
                mark => writer.push(Row { position, key: &key, mark }),
            }
        }
        writer.bytes
    }

    /// Leaves `key` empty if the message has none.
    fn read(&mut self, source: &Source, position: u32, key: &mut Vec<u8>) -> Mark {
        let fields = KeyFields::read(self.bodies.get(position));
        let mut named = |name: &str| {
            let field = fields.group_id.filter(|&id| name == KeyFields::GROUP_ID && is_given(id));
            field.or_else(|| self.property(&fields, position, name)).filter(|&value| is_given(value))
        };
        let is_too_long = match source {
            Source::Group { property } => {
                let Some(value) = named(property.as_deref().unwrap_or(KeyFields::GROUP_ID)) else { return Mark::None };
                write_as_text(value, key);
                // Two long keys that begin alike become one group, which costs only parallelism.
                key.truncate(KEY_BYTES);
                // Proton sends a sequence of 0 with every `group-id`, so that must not hide the property.
                let mut sequences =
                    fields.group_sequence.into_iter().chain(named(KeyFields::GROUP_SEQUENCE)).filter_map(Value::as_i64);
                return if sequences.any(|it| it == -1 || it == i64::from(u32::MAX)) {
                    Mark::EndsGroup
                } else {
                    Mark::None
                };
            }
            Source::Id { property, or_message_id } => {
                let id = (property.as_deref().and_then(&mut named).map(|id| (0, id)))
                    .or_else(|| named(KeyFields::DUPLICATE_ID).map(|id| (1, id)))
                    .or_else(|| fields.message_id.filter(|&id| *or_message_id && is_given(id)).map(|id| (2, id)));
                id.is_some_and(|(field, id)| write_id(field, id, key) > KEY_BYTES)
            }
            Source::LastValue { property } => {
                named(property).into_iter().for_each(|value| write_as_text(value, key));
                key.len() > KEY_BYTES
            }
        };
        if is_too_long { Mark::TooLong } else { Mark::None }
    }

    fn property(&mut self, fields: &KeyFields<'a>, position: u32, name: &str) -> Option<Value<'a>> {
        let properties = || fields.application_properties.clone();
        if !self.indexes.contains_key(&position) && properties().nth(UNINDEXED_PROPERTIES).is_none() {
            return properties().get(name);
        }
        let index = || {
            let mut index = HashMap::new();
            for (name, value) in properties().filter_map(|(name, value)| Some((name.as_text()?, value))) {
                index.entry(name).or_insert(value);
            }
            index
        };
        self.indexes.entry(position).or_insert_with(index).get(name).copied()
    }
}

/// Some clients send an empty string for a field that was never set.
fn is_given(value: Value) -> bool {
    !value.is_null() && value.text_bytes().or_else(|| value.as_binary()).is_none_or(|bytes| !bytes.is_empty())
}

/// As in Qpid, the number 7 and the text "7" are one key. A type without a text form follows a byte that no text has.
fn write_as_text(value: Value, key: &mut Vec<u8>) {
    let written = match value.data() {
        Data::String(text) | Data::Symbol(text) => key.write_all(text.as_bytes()),
        Data::Binary(bytes) => key.write_all(bytes),
        Data::Unsigned(number) => write!(key, "{number}"),
        Data::Signed(number) => write!(key, "{number}"),
        Data::Float(number) => write!(key, "{number:?}"),
        Data::Double(number) => write!(key, "{number:?}"),
        Data::Char(character) => write!(key, "{character}"),
        Data::Uuid(bytes) => {
            let hex = format!("{:032x}", u128::from_be_bytes(bytes));
            write!(key, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
        }
        Data::Bool(truth) => write!(key, "{truth}"),
        _ => key.write_all(&[0xff]).and_then(|()| key.write_all(value.to_encoded().as_bytes())),
    };
    written.expect("a vector takes any bytes");
}

/// Writes a byte for the id's field and type, and then its value. Returns the value's length as the client sent it.
fn write_id(field: u8, id: Value, key: &mut Vec<u8>) -> usize {
    let mut write = |form: u8, parts: &[&[u8]]| {
        key.push(field << 4 | form);
        parts.iter().for_each(|part| key.extend_from_slice(part));
        key.len() - 1
    };
    match id.data() {
        Data::String(text) | Data::Symbol(text) => {
            match split_uuid(text.as_bytes()) {
                Some((before, uuid)) => write(0, &[before, &uuid]),
                None => write(1, &[text.as_bytes()]),
            };
            text.len()
        }
        Data::Binary(bytes) => write(2, &[bytes]),
        Data::Uuid(uuid) => write(3, &[&uuid]),
        Data::Unsigned(number) => write(4, &[&number.to_be_bytes()]),
        Data::Signed(number) => write(if number < 0 { 5 } else { 4 }, &[&number.to_be_bytes()]),
        _ => write(6, &[id.to_encoded().as_bytes()]),
    }
}

/// Many ids end in a UUID in lower case, whose 36 characters the window can keep in 16 bytes.
fn split_uuid(text: &[u8]) -> Option<(&[u8], [u8; 16])> {
    const DASHES: [usize; 4] = [8, 13, 18, 23];
    const PAIRS: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    let (before, uuid) = text.split_last_chunk::<36>().filter(|(_, uuid)| DASHES.iter().all(|&at| uuid[at] == b'-'))?;
    let digit = |at: usize| (uuid[at] & 0xf) + 9 * (uuid[at] >> 6);
    let bytes = PAIRS.map(|at| digit(at) << 4 | digit(at + 1));
    // Spelling the bytes out again shows whether each character was a digit in lower case.
    let is_spelt = |at: usize, digit: u8| uuid[at] == b"0123456789abcdef"[usize::from(digit & 0xf)];
    PAIRS
        .iter()
        .zip(bytes)
        .all(|(&at, byte)| is_spelt(at, byte >> 4) && is_spelt(at + 1, byte))
        .then_some((before, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_uuid_in_lower_case_is_packed() {
        let packed = split_uuid(b"ID:00112233-4455-6677-8899-aabbccddeeff");
        assert_eq!(packed, Some((&b"ID:"[..], std::array::from_fn(|at| at as u8 * 0x11))));
        assert_eq!(split_uuid(b"00112233-4455-6677-8899-AABBCCDDEEFF"), None);
        assert_eq!(split_uuid("00112233-4455-6677-8899-aabbccddeeÿ".as_bytes()), None);
        assert_eq!(split_uuid(b"00112233-4455-6677-8899_aabbccddeeff"), None);
    }
}
