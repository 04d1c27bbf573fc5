//! The methods of the class `connection` that lead to an open connection.

use std::time::Duration;

use bytes::BufMut;

use super::event::{Credentials, Hello, Mechanism};
use crate::fault::{Code, Fault};
use crate::limits::{HEARTBEAT, MAX_CHANNELS, MAX_FRAME_BYTES, MIN_FRAME_BYTES};
use crate::reply::write_method;
use crate::table::{Entries, Field, Table};
use crate::wire::{Reader, Write};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

pub struct Config {
    /// The server's properties, besides its capabilities.
    pub properties: Vec<(String, String)>,
    pub mechanisms: Vec<Mechanism>,
    pub open_timeout: Duration,
}

/// What the client has chosen of what we offered.
pub(super) struct Tuning {
    pub max_channel: u16,
    pub max_frame_bytes: usize,
    pub heartbeat: Option<Duration>,
}

pub(super) fn write_start(config: &Config, out: &mut Vec<u8>) {
    write_method(out, 0, (10, 10), |out| {
        out.put_slice(&[0, 9]);
        out.sized(|out| {
            out.short_string("capabilities");
            out.put_u8(b'F');
            out.sized(|out| {
                for capability in CAPABILITIES {
                    out.short_string(capability);
                    out.put_slice(b"t\x01");
                }
            });
            for (name, value) in &config.properties {
                out.short_string(name);
                out.put_u8(b'S');
                out.long_string(value.as_bytes());
            }
        });
        out.long_string(Vec::from_iter(config.mechanisms.iter().map(|it| it.name())).join(" ").as_bytes());
        out.long_string(b"en_US");
    });
}

pub(super) fn read_start_ok(config: &Config, fields: &mut Reader) -> Result<Hello, Fault> {
    let (properties, name, response) = (Table::read(fields)?, fields.text()?, fields.long_string()?);
    let not_offered = || Fault::new(Code::AccessRefused, format!("the mechanism {name:?} is not on offer"));
    let password = |pair: Option<(&str, &str)>| match pair {
        Some((user, password)) => Ok(Credentials::Password { user: user.to_owned(), password: password.to_owned() }),
        None => Err(Fault::new(Code::AccessRefused, format!("the response for {name} is malformed"))),
    };
    let mechanism = *config.mechanisms.iter().find(|it| it.name() == name).ok_or_else(not_offered)?;
    let credentials = match mechanism {
        Mechanism::Anonymous => Credentials::Anonymous,
        // Clients send all sorts of things as the response.
        Mechanism::External => Credentials::External,
        Mechanism::Plain => {
            password(str::from_utf8(response).ok().and_then(|text| text.split_once('\0')?.1.split_once('\0')))?
        }
        Mechanism::AmqPlain => {
            let text = |name| Entries(response).get(name).and_then(Field::as_text);
            password(text("LOGIN").zip(text("PASSWORD")))?
        }
    };
    Ok(Hello { mechanism, credentials, properties })
}

pub(super) fn write_tune(out: &mut Vec<u8>) {
    write_method(out, 0, (10, 30), |out| {
        out.put_u16(MAX_CHANNELS);
        out.put_u32(MAX_FRAME_BYTES as u32);
        out.put_u16(HEARTBEAT.as_secs() as u16);
    });
}

/// A client that sets no limit of its own gets ours.
pub(super) fn read_tune_ok(fields: &mut Reader) -> Result<Tuning, Fault> {
    let (channels, frame_bytes, heartbeat_seconds) = (fields.u16()?, fields.u32()? as usize, fields.u16()?);
    let agreed = |name, chosen, least, most| match chosen {
        0 => Ok(most),
        _ if (least..=most).contains(&chosen) => Ok(chosen),
        _ => Err(Fault::new(Code::NotAllowed, format!("negotiated {name} = {chosen} is not within {least} to {most}"))),
    };
    Ok(Tuning {
        max_channel: agreed("channel_max", channels.into(), 1, MAX_CHANNELS.into())? as u16,
        max_frame_bytes: agreed("frame_max", frame_bytes, MIN_FRAME_BYTES, MAX_FRAME_BYTES)?,
        heartbeat: (heartbeat_seconds > 0).then(|| Duration::from_secs(heartbeat_seconds.into())),
    })
}
