//! Puts a published message together from its method, its header and its body frames.

use std::mem;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use moorline_amqp::limits::{MAX_MESSAGE_BYTES, MAX_UNFINISHED_BYTES};

use super::event::Publish;
use crate::fault::{Code, Fault, MethodId};
use crate::limits::MAX_ARENA_BYTES;
use crate::message::{Properties, Route, store};
use crate::wire::Reader;

pub const PUBLISH: MethodId = (60, 40);
/// The name that stands for a channel's own queue of replies.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// One channel's side of publishing.
#[derive(Default)]
pub(super) struct Content {
    /// The last `basic.publish`, with its encoded fields.
    last: Option<(Vec<u8>, Arc<Publish>)>,
    awaits: Awaits,
    /// What a `reply_to` of [`DIRECT_REPLY_TO`] becomes.
    pub reply_address: Option<String>,
}

#[derive(Default)]
enum Awaits {
    #[default]
    Method,
    Header,
    /// Without a buffer of its own, the message so far is in the arena.
    Body {
        missing_bytes: usize,
        own: Option<Vec<u8>>,
    },
}

/// What the channels of a connection share.
#[derive(Default)]
pub(super) struct Assembly {
    /// Most messages come whole in one read, and are made here, to share an allocation.
    arena: BytesMut,
    pub arena_bytes: usize,
    /// In the channels' own buffers.
    pub unfinished_bytes: usize,
    /// What `user_id` may be.
    pub user_names: Vec<String>,
}

/// What follows a header frame in the input.
pub(super) struct Lookahead {
    pub bytes: usize,
    /// The size of the next frame's payload, if that is a whole body frame of the same channel.
    pub body_bytes: Option<usize>,
}

pub(super) type Finished = Result<Option<(Arc<Publish>, Bytes)>, Fault>;

impl Content {
    #[inline]
    pub fn is_unfinished(&self) -> bool {
        !matches!(self.awaits, Awaits::Method)
    }

    #[inline]
    pub fn on_publish(&mut self, mut fields: Reader) -> Result<(), Fault> {
        if self.last.as_ref().is_none_or(|(encoded, _)| encoded != fields.0) {
            let (encoded, _ticket) = (fields.0, fields.u16()?);
            let (exchange, routing_key, [mandatory, immediate]) = (fields.text()?, fields.text()?, fields.bits()?);
            if immediate {
                return Err(Fault::new(Code::NotImplemented, "immediate=true"));
            }
            let encoded = encoded[..encoded.len() - fields.0.len()].to_vec();
            self.last = Some((encoded, Arc::new(Publish { exchange, routing_key, mandatory })));
        }
        self.awaits = Awaits::Header;
        Ok(())
    }

    #[inline]
    pub fn on_header(&mut self, mut fields: Reader, next: Lookahead, shared: &mut Assembly) -> Finished {
        let (Awaits::Header, Some((_, publish))) = (&self.awaits, &self.last) else {
            return Err(Fault::new(Code::UnexpectedFrame, "a content header follows no basic.publish"));
        };
        let (class, _weight, body_bytes) = (fields.u16()?, fields.u16()?, fields.u64()?);
        if class != PUBLISH.0 {
            return Err(Fault::new(Code::UnexpectedFrame, format!("a content header is of class {class}, not 60")));
        }
        if body_bytes > MAX_MESSAGE_BYTES as u64 {
            let text = format!("message size {body_bytes} is larger than configured max size {MAX_MESSAGE_BYTES}");
            return Err(Fault::precondition(text));
        }
        let (mut properties, missing_bytes) = (Properties::read(fields.0)?, body_bytes as usize);
        properties.user_id.into_iter().try_for_each(|claimed| shared.check_user(claimed))?;
        if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
            let no_consumer = || Fault::precondition("fast reply consumer does not exist");
            properties.reply_to = Some(self.reply_address.as_ref().ok_or_else(no_consumer)?.as_bytes());
        }
        shared.reserve(fields.0.len(), next.bytes);
        let route = Route { exchange: &publish.exchange, routing_key: &publish.routing_key };
        store(route, &properties, missing_bytes, &mut shared.arena).inspect_err(|_| shared.arena.clear())?;
        if missing_bytes == 0 {
            return Ok(self.finish(shared.take()));
        }
        let own = (next.body_bytes != Some(missing_bytes)).then(|| shared.take().to_vec());
        let own_bytes = own.as_ref().map_or(0, Vec::capacity);
        self.awaits = Awaits::Body { missing_bytes, own };
        shared.grow(own_bytes).map(|()| None)
    }

    #[inline]
    pub fn on_body(&mut self, part: &[u8], shared: &mut Assembly) -> Finished {
        let Awaits::Body { missing_bytes, own } = &mut self.awaits else {
            return Err(Fault::new(Code::UnexpectedFrame, "a content body follows no content header"));
        };
        let too_long = || Fault::new(Code::FrameError, "a message's body is longer than its header says");
        *missing_bytes = missing_bytes.checked_sub(part.len()).ok_or_else(too_long)?;
        let Some(own) = own else {
            shared.arena.extend_from_slice(part);
            return Ok(self.finish(shared.take()));
        };
        // The buffer grows with what has come, and not with what was announced.
        let before = own.capacity();
        if before - own.len() < part.len() {
            own.reserve_exact(part.len() + own.len().min(*missing_bytes));
        }
        own.extend_from_slice(part);
        shared.grow(own.capacity() - before)?;
        if *missing_bytes > 0 {
            return Ok(None);
        }
        shared.unfinished_bytes -= own.capacity();
        let message = mem::take(own).into();
        Ok(self.finish(message))
    }

    /// Drops an unfinished message.
    pub fn abandon(&mut self, shared: &mut Assembly) {
        match mem::take(&mut self.awaits) {
            Awaits::Body { own: Some(own), .. } => shared.unfinished_bytes -= own.capacity(),
            Awaits::Body { own: None, .. } => shared.arena.clear(),
            Awaits::Method | Awaits::Header => {}
        }
    }

    #[inline]
    fn finish(&mut self, message: Bytes) -> Option<(Arc<Publish>, Bytes)> {
        self.awaits = Awaits::Method;
        self.last.as_ref().map(|(_, publish)| (publish.clone(), message))
    }
}

impl Assembly {
    pub fn release(&mut self) {
        (self.arena, self.arena_bytes) = (BytesMut::new(), 0);
    }

    /// Makes room for this message, and for those that are likely to follow in the `unread_bytes`.
    #[inline]
    fn reserve(&mut self, properties_bytes: usize, unread_bytes: usize) {
        const SECTIONS_BYTES: usize = 1024;
        let least = SECTIONS_BYTES + 2 * properties_bytes;
        if self.arena.capacity() < least {
            self.arena.reserve(least + (2 * unread_bytes).min(MAX_ARENA_BYTES));
            self.arena_bytes = self.arena.capacity();
        }
    }

    #[inline]
    fn take(&mut self) -> Bytes {
        self.arena_bytes = self.arena_bytes.max(self.arena.capacity());
        self.arena.split().freeze()
    }

    fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        self.unfinished_bytes += bytes;
        if self.unfinished_bytes > MAX_UNFINISHED_BYTES {
            let text = format!("the connection's unfinished messages exceed the limit of {MAX_UNFINISHED_BYTES} bytes");
            return Err(Fault::new(Code::ResourceError, text));
        }
        Ok(())
    }

    fn check_user(&self, claimed: &[u8]) -> Result<(), Fault> {
        if self.user_names.iter().any(|name| name.as_bytes() == claimed) {
            return Ok(());
        }
        let (claimed, user) = (String::from_utf8_lossy(claimed), self.user_names.first().map_or("", String::as_str));
        Err(Fault::precondition(format!("user_id property set to '{claimed}' but authenticated user was '{user}'")))
    }
}
