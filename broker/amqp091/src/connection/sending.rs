//! Writes the frames that carry a message, or a fault.

use bytes::BufMut;
use moorline_amqp::Output;

use super::event::{Delivery, Reason};
use crate::fault::{Fault, MethodId};
use crate::message::{Loaded, Redelivery, load};
use crate::reply::{saturated, write_method};
use crate::wire::{BODY_FRAME, FRAME_OVERHEAD_BYTES, HEADER_FRAME, Write};

const NO_ROUTE: u16 = 312;

/// `properties` is room to work in.
#[inline]
pub(super) fn write_delivery(output: &mut Output, channel: u16, delivery: &Delivery, properties: &mut Vec<u8>) {
    properties.clear();
    let Loaded { exchange, routing_key, body } = load(delivery.message, delivery.redelivery, properties);
    let id = if matches!(delivery.reason, Reason::Consume { .. }) { (60, 60) } else { (60, 71) };
    write_method(&mut output.bytes, channel, id, |out| {
        if let Reason::Consume { consumer_tag } = delivery.reason {
            out.short_string(consumer_tag);
        }
        out.extend_from_slice(&delivery.tag.to_be_bytes());
        out.push(delivery.redelivered.into());
        out.short_string(exchange);
        out.short_string(routing_key.unwrap_or(delivery.queue));
        if let Reason::Get { messages_left } = delivery.reason {
            out.put_u32(saturated(messages_left));
        }
    });
    write_content(output, channel, properties, &body);
}

pub(super) fn write_return(output: &mut Output, channel: u16, message: &[u8], properties: &mut Vec<u8>) {
    properties.clear();
    let Loaded { exchange, routing_key, body } = load(message, Redelivery::default(), properties);
    write_method(&mut output.bytes, channel, (60, 50), |out| {
        out.put_u16(NO_ROUTE);
        out.short_string("NO_ROUTE");
        out.short_string(exchange);
        out.short_string(routing_key.unwrap_or_default());
    });
    write_content(output, channel, properties, &body);
}

/// A header cannot be split. One that exceeds the client's frame size is sent all the same, as RabbitMQ does.
#[inline]
fn write_content(output: &mut Output, channel: u16, properties: &[u8], body: &[u8]) {
    let (out, part_bytes) = (&mut output.bytes, output.max_frame_bytes - FRAME_OVERHEAD_BYTES);
    out.frame(HEADER_FRAME, channel, |out| {
        let class_and_weight = [0, 60, 0, 0];
        out.extend_from_slice(&class_and_weight);
        out.extend_from_slice(&(body.len() as u64).to_be_bytes());
        out.extend_from_slice(properties);
    });
    out.reserve(body.len() + (body.len() / part_bytes + 1) * FRAME_OVERHEAD_BYTES);
    body.chunks(part_bytes).for_each(|part| out.frame(BODY_FRAME, channel, |out| out.extend_from_slice(part)));
}

/// `id` is that of `connection.close` or `channel.close`.
pub(super) fn write_close(out: &mut Vec<u8>, channel: u16, id: MethodId, fault: &Fault) {
    write_method(out, channel, id, |out| {
        out.put_u16(fault.code as u16);
        out.short_string(&fault.to_string());
        out.put_u16(fault.method.0);
        out.put_u16(fault.method.1);
    });
}
