use super::Fields;
use super::attach::write_map;
use crate::value::Kind;
use crate::value::write::Write;
use crate::{Encoded, Error, Value, condition};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flow {
    pub next_incoming_id: Option<u32>,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub outgoing_window: u32,
    pub link: Option<LinkFlow>,
    pub echo: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LinkFlow {
    pub handle: u32,
    pub delivery_count: Option<u32>,
    pub credit: Option<u32>,
    pub drain: bool,
}

impl Flow {
    /// Also returns the error in the link's fields, if there is one. Only the link's handle is then set.
    pub fn read(mut fields: Fields<'_>) -> Result<(Self, Option<Error>), Error> {
        let next_incoming_id = fields.number("next-incoming-id")?;
        let incoming_window = fields.required_number("incoming-window")?;
        let next_outgoing_id = fields.required_number("next-outgoing-id")?;
        let outgoing_window = fields.required_number("outgoing-window")?;
        let handle = fields.number("handle")?;
        let link = handle.map(|handle| LinkFlow { handle, ..LinkFlow::default() });
        let mut flow = Self { next_incoming_id, incoming_window, next_outgoing_id, outgoing_window, link, echo: false };
        match flow.read_link(fields) {
            Err(error) if handle.is_none() => Err(error),
            read => Ok((flow, read.err())),
        }
    }

    fn read_link(&mut self, mut fields: Fields<'_>) -> Result<(), Error> {
        let delivery_count = fields.number("delivery-count")?;
        let credit = fields.number("link-credit")?;
        fields.skip(1);
        let drain = fields.flag("drain")?;
        let echo = fields.flag("echo")?;
        if fields.value().and_then(Value::as_map).and_then(|properties| properties.get("txn-id")).is_some() {
            let description =
                "transactional acquisition is not supported: put the txn-id in dispositions, not in a flow";
            return Err(Error::new(condition::NOT_IMPLEMENTED, description));
        }
        self.link = self.link.map(|LinkFlow { handle, .. }| LinkFlow { handle, delivery_count, credit, drain });
        self.echo = echo;
        Ok(())
    }

    pub fn write(&self, out: &mut Vec<u8>, properties: &[(String, Encoded)]) {
        out.composite(Kind::Flow, 10 + usize::from(!properties.is_empty()), |out| {
            out.optional(self.next_incoming_id, Write::uint);
            out.uint(self.incoming_window);
            out.uint(self.next_outgoing_id);
            out.uint(self.outgoing_window);
            out.optional(self.link.map(|link| link.handle), Write::uint);
            out.optional(self.link.and_then(|link| link.delivery_count), Write::uint);
            out.optional(self.link.and_then(|link| link.credit), Write::uint);
            out.null();
            out.optional(self.link.map(|link| link.drain), Write::bool);
            out.bool(self.echo);
            if !properties.is_empty() {
                write_map(out, properties);
            }
        });
    }
}

/// What is left of a grant of credit or window, which the peer made when it had seen `seen` of our `sent`.
pub(crate) fn remaining(granted: u32, seen: u32, sent: u32) -> u32 {
    let in_flight = sent.wrapping_sub(seen).cast_signed();
    granted.saturating_sub_signed(in_flight)
}
