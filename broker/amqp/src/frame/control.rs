//! Open, begin, detach, end and close, and the error that they carry.

use std::time::Duration;

use fe2o3_amqp_types::definitions::{self, ErrorCondition};
use fe2o3_amqp_types::performatives;
use fe2o3_amqp_types::primitives::{self, Symbol};

use super::{Fields, cut, encode, quoted};
use crate::limits::{INCOMING_WINDOW_FRAMES, MAX_FRAME_BYTES, MAX_LINKS, MAX_SESSIONS, OUTGOING_WINDOW_FRAMES};
use crate::value::Kind;
use crate::{Config, Error, RemoteOpen, Value};

/// An upper bound on a frame's size, apart from the text of its error or the annotations of its outcome.
pub(super) const ENVELOPE_BYTES: usize = 96;
/// An upper bound on a map entry's size, apart from its two texts.
const ENTRY_OVERHEAD_BYTES: usize = 10;
/// The length to which our own names are cut when they must fit in the smallest frame.
const SHORT_NAME_BYTES: usize = 128;

pub(crate) struct Open {
    pub remote: RemoteOpen,
    pub max_frame_bytes: u32,
    pub channel_max: u16,
    pub idle_timeout: Option<Duration>,
}

impl Open {
    pub fn read(mut fields: Fields<'_>) -> Result<Self, Error> {
        let container_id = fields.require("container-id", Value::as_text)?.to_owned();
        let hostname = fields.text("hostname")?;
        let max_frame_bytes = fields.number("max-frame-size")?.unwrap_or(u32::MAX);
        let channel_max = fields.number("channel-max")?.unwrap_or(u16::MAX);
        let idle_ms = fields.number::<u32>("idle-time-out")?.filter(|&ms| ms > 0);
        // The locales, and the capabilities that the client offers.
        fields.skip(3);
        let desired_capabilities = fields.symbols("desired-capabilities")?;
        let remote = RemoteOpen { container_id, hostname, desired_capabilities, properties: fields.properties()? };
        let idle_timeout = idle_ms.map(|ms| Duration::from_millis(ms.into()));
        Ok(Self { remote, max_frame_bytes, channel_max, idle_timeout })
    }
}

/// The forms of our open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenForm {
    Accepted,
    /// An open that says that a close follows. It fits the smallest frame.
    Failed,
}

pub(crate) fn write_open(out: &mut Vec<u8>, config: &Config, form: OpenForm) {
    let mut open = performatives::Open {
        container_id: config.container_id.clone(),
        hostname: None,
        max_frame_size: (MAX_FRAME_BYTES as u32).into(),
        channel_max: ((MAX_SESSIONS - 1) as u16).into(),
        idle_time_out: config.idle_timeout.map(|timeout| (timeout.as_millis() / 2).try_into().unwrap_or(u32::MAX)),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    };
    if form == OpenForm::Failed {
        open.container_id = cut(&config.container_id, SHORT_NAME_BYTES).to_owned();
        open.properties = map([("amqp:connection-establishment-failed", primitives::Value::Bool(true))]);
    } else {
        let capabilities: Vec<_> = config.offered_capabilities.iter().map(Symbol::new).collect();
        open.offered_capabilities = (!capabilities.is_empty()).then(|| capabilities.into());
        open.properties = map(config.properties.iter().map(|(key, value)| (key.as_str(), value.as_str().into())));
    }
    encode(out, &open);
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, primitives::Value)>) -> Option<definitions::Fields> {
    let map: definitions::Fields = entries.into_iter().map(|(key, value)| (Symbol::new(key), value)).collect();
    (!map.is_empty()).then_some(map)
}

pub(crate) struct Begin {
    pub remote_channel: Option<u16>,
    pub next_outgoing_id: u32,
    pub incoming_window: u32,
    pub handle_max: u32,
}

impl Begin {
    pub fn read(mut fields: Fields<'_>) -> Result<Self, Error> {
        let remote_channel = fields.number("remote-channel")?;
        let next_outgoing_id = fields.required_number("next-outgoing-id")?;
        let incoming_window = fields.required_number("incoming-window")?;
        fields.required_number("outgoing-window")?;
        let handle_max = fields.number("handle-max")?.unwrap_or(u32::MAX);
        Ok(Self { remote_channel, next_outgoing_id, incoming_window, handle_max })
    }
}

pub(crate) fn write_begin(out: &mut Vec<u8>, remote_channel: u16) {
    let begin = performatives::Begin {
        remote_channel: Some(remote_channel),
        next_outgoing_id: 0,
        incoming_window: INCOMING_WINDOW_FRAMES,
        outgoing_window: OUTGOING_WINDOW_FRAMES,
        handle_max: ((MAX_LINKS - 1) as u32).into(),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    };
    encode(out, &begin);
}

pub(crate) struct Detach {
    pub handle: u32,
    pub closed: bool,
}

impl Detach {
    pub fn read(mut fields: Fields<'_>) -> Result<Self, Error> {
        // An unreadable `closed` counts as false: the link ends either way, and only a closing detach can delete
        // something.
        Ok(Self { handle: fields.required_number("handle")?, closed: fields.flag("closed").unwrap_or(false) })
    }

    pub fn write(&self, out: &mut Vec<u8>, error: Option<&Error>, max_frame_bytes: usize) {
        let error = error.map(|error| fit(error, max_frame_bytes));
        encode(out, &performatives::Detach { handle: self.handle.into(), closed: self.closed, error });
    }
}

pub(crate) fn write_end(out: &mut Vec<u8>, error: Option<&Error>, max_frame_bytes: usize) {
    encode(out, &performatives::End { error: error.map(|error| fit(error, max_frame_bytes)) });
}

pub(crate) fn write_close(out: &mut Vec<u8>, error: Option<&Error>, max_frame_bytes: usize) {
    encode(out, &performatives::Close { error: error.map(|error| fit(error, max_frame_bytes)) });
}

/// Reads the next field as an error. Only its condition and the start of its description are kept.
pub(crate) fn read_error(fields: &mut Fields<'_>) -> Result<Option<Error>, Error> {
    let Some(mut error) = fields.composite("error")? else { return Ok(None) };
    if error.kind != Kind::Error {
        return Err(fields.invalid("error"));
    }
    let mut text = |name| Ok::<_, Error>(quoted(error.read(name, Value::as_text)?.unwrap_or_default()));
    Ok(Some(Error::new(text("condition")?, text("description")?)))
}

/// The error, shortened so that any frame that carries it fits.
pub(super) fn fit(error: &Error, max_frame_bytes: usize) -> definitions::Error {
    let condition = cut(&error.condition, SHORT_NAME_BYTES);
    let mut room = max_frame_bytes - ENVELOPE_BYTES - condition.len();
    let info = map(error.info.iter().filter_map(|(key, value)| {
        room = room.checked_sub(key.len() + value.len() + ENTRY_OVERHEAD_BYTES)?;
        let symbol = || primitives::Value::Symbol(Symbol::new(value));
        Some((key.as_str(), if key == "queue" { value.as_str().into() } else { symbol() }))
    }));
    definitions::Error {
        condition: ErrorCondition::Custom(Symbol::new(condition)),
        description: Some(cut(&error.description, room).to_owned()),
        info: info.map(Box::new),
    }
}
