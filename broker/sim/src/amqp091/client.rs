//! One connection. It reads only while a call waits, and waiting for an event may be cancelled.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::Instant;

use super::frames::{self, Argument, Fields, Method, take_frame, take_short_string, write_frame, write_method};
use crate::amqp::Failure;

const FRAME_BYTES: u32 = 4096;
const CONSUMER_TAG: &str = "consumer";

/// It goes through the exchange without a name.
#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub queue: &'a str,
    pub body: &'a str,
    pub is_mandatory: bool,
    pub priority: Option<u8>,
    pub expiration: Option<&'a str>,
}

#[derive(Debug)]
pub struct Delivery {
    pub tag: u64,
    pub is_redelivered: bool,
    pub body: String,
    pub arrived: Instant,
}

/// What the broker sends of its own accord.
#[derive(Debug)]
pub enum Event {
    Delivered(Delivery),
    Returned { body: String },
    Confirmed { tag: u64, is_multiple: bool, is_ack: bool },
}

/// A method whose content is arriving.
struct Content {
    method: Method,
    fields: Bytes,
    size: Option<usize>,
    body: Vec<u8>,
}

pub struct Client {
    socket: DuplexStream,
    input: BytesMut,
    output: BytesMut,
    content: Option<Content>,
    replies: VecDeque<(Method, Bytes)>,
    /// The message that came with the last `get-ok`.
    fetched: Option<Delivery>,
    events: VecDeque<Event>,
    /// Its condition is the reply code with which the broker closed the channel or the connection.
    end: Option<Failure>,
}

impl Client {
    /// Logs in by certificate, and opens the channel. The socket leads straight to the front end, and so takes no protocol
    /// header.
    pub async fn open(socket: DuplexStream) -> Result<Self, Failure> {
        let (input, output, content, replies, fetched, events, end) = Default::default();
        let mut client = Self { socket, input, output, content, replies, fetched, events, end };
        client.reply(&[frames::START]).await?;
        let login = Fields::new().table(&[]).short_string("EXTERNAL").long_string(b"").short_string("en_US");
        client.write(frames::START_OK, login);
        client.reply(&[frames::TUNE]).await?;
        client.write(frames::TUNE_OK, Fields::new().short(1).long(FRAME_BYTES).short(0));
        client.call(frames::OPEN, Fields::new().short_string("/").short_string("").octet(0)).await?;
        client.call(frames::CHANNEL_OPEN, Fields::new().short_string("")).await.map(|_| client)
    }

    /// Declares a durable queue. Returns how many ready messages and consumers it has.
    pub async fn declare(&mut self, queue: &str, arguments: &[(&str, Argument<'_>)]) -> Result<(u32, u32), Failure> {
        self.declare_with(queue, 0b10, arguments).await
    }

    /// The same counts, from a passive declare.
    pub async fn counts(&mut self, queue: &str) -> Result<(u32, u32), Failure> {
        self.declare_with(queue, 0b1, &[]).await
    }

    /// Returns how many messages it removed.
    pub async fn purge(&mut self, queue: &str) -> Result<u32, Failure> {
        Ok(self.call(frames::QUEUE_PURGE, Fields::new().short(0).short_string(queue).octet(0)).await?.get_u32())
    }

    pub async fn select_confirms(&mut self) -> Result<(), Failure> {
        self.call(frames::CONFIRM_SELECT, Fields::new().octet(0)).await.map(drop)
    }

    pub async fn select_transactions(&mut self) -> Result<(), Failure> {
        self.call(frames::TX_SELECT, Fields::new()).await.map(drop)
    }

    pub async fn commit(&mut self) -> Result<(), Failure> {
        self.call(frames::TX_COMMIT, Fields::new()).await.map(drop)
    }

    pub async fn roll_back(&mut self) -> Result<(), Failure> {
        self.call(frames::TX_ROLLBACK, Fields::new()).await.map(drop)
    }

    pub fn publish(&mut self, Message { queue, body, is_mandatory, priority, expiration }: Message) {
        self.write(
            frames::PUBLISH,
            Fields::new().short(0).short_string("").short_string(queue).octet(is_mandatory.into()),
        );
        let flags = u16::from(priority.is_some()) << 11 | u16::from(expiration.is_some()) << 8;
        let header = Fields::new().short(frames::PUBLISH.0).short(0).long_long(body.len() as u64).short(flags);
        let header = expiration.into_iter().fold(header.bytes(priority.as_slice()), Fields::short_string);
        write_frame(&mut self.output, frames::HEADER, 1, header);
        write_frame(&mut self.output, frames::BODY, 1, Fields::new().bytes(body.as_bytes()));
    }

    /// Starts the channel's only consumer, which acknowledges.
    pub async fn consume(&mut self, queue: &str, prefetch: u16) -> Result<(), Failure> {
        self.call(frames::QOS, Fields::new().long(0).short(prefetch).octet(0)).await?;
        let consume = Fields::new().short(0).short_string(queue).short_string(CONSUMER_TAG).octet(0).table(&[]);
        self.call(frames::CONSUME, consume).await.map(drop)
    }

    pub async fn cancel(&mut self) -> Result<(), Failure> {
        self.call(frames::CANCEL, Fields::new().short_string(CONSUMER_TAG).octet(0)).await.map(drop)
    }

    /// The message has to be acknowledged.
    pub async fn get(&mut self, queue: &str) -> Result<Option<Delivery>, Failure> {
        self.write(frames::GET, Fields::new().short(0).short_string(queue).octet(0));
        self.reply(&[frames::GET_OK, frames::GET_EMPTY]).await.map(|_| self.fetched.take())
    }

    pub fn ack(&mut self, tag: u64, is_multiple: bool) {
        self.write(frames::ACK, Fields::new().long_long(tag).octet(is_multiple.into()));
    }

    pub fn nack(&mut self, tag: u64, requeues: bool) {
        self.write(frames::NACK, Fields::new().long_long(tag).octet(u8::from(requeues) << 1));
    }

    pub async fn next_event(&mut self) -> Result<Event, Failure> {
        self.until(|client| client.events.pop_front()).await
    }

    /// Returns the events that came before the broker's answer.
    pub async fn close(mut self) -> Result<VecDeque<Event>, Failure> {
        self.call(frames::CLOSE, Fields::new().short(200).short_string("").long(0)).await.map(|_| self.events)
    }

    async fn declare_with(
        &mut self,
        queue: &str,
        flags: u8,
        arguments: &[(&str, Argument<'_>)],
    ) -> Result<(u32, u32), Failure> {
        let declare = Fields::new().short(0).short_string(queue).octet(flags).table(arguments);
        let mut answer = self.call(frames::QUEUE_DECLARE, declare).await?;
        take_short_string(&mut answer);
        Ok((answer.get_u32(), answer.get_u32()))
    }

    fn write(&mut self, method: Method, fields: Fields) {
        write_method(&mut self.output, method, fields);
    }

    /// For a method whose answer has the next number.
    async fn call(&mut self, method: Method, fields: Fields) -> Result<Bytes, Failure> {
        self.write(method, fields);
        self.reply(&[(method.0, method.1 + 1)]).await
    }

    async fn reply(&mut self, expected: &[Method]) -> Result<Bytes, Failure> {
        let (method, fields) = self.until(|client| client.replies.pop_front()).await?;
        assert!(expected.contains(&method), "the broker sent the method {method:?}, and not one of {expected:?}");
        Ok(fields)
    }

    async fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> Result<T, Failure> {
        loop {
            if let Some(found) = look(self) {
                return Ok(found);
            }
            self.end.clone().map_or(Ok(()), Err)?;
            // A broker that has hung up may have said why.
            let _ = self.socket.write_all_buf(&mut self.output).await;
            let has_ended = !matches!(self.socket.read_buf(&mut self.input).await, Ok(1..));
            while let Some((kind, payload)) = take_frame(&mut self.input) {
                self.handle(kind, payload);
            }
            self.end = self.end.take().or(has_ended.then(|| Failure::local("the socket has closed")));
        }
    }

    fn handle(&mut self, kind: u8, mut payload: Bytes) {
        match (kind, &mut self.content) {
            (frames::METHOD, None) => self.handle_method((payload.get_u16(), payload.get_u16()), payload),
            (frames::HEADER, Some(Content { size: size @ None, .. })) => {
                *size = Some(payload.slice(4..).get_u64() as usize)
            }
            (frames::BODY, Some(Content { size: Some(_), body, .. })) => body.extend_from_slice(&payload),
            _ => panic!("the broker sent a frame of type {kind} out of turn: {payload:?}"),
        }
        let Some(Content { method, mut fields, body, .. }) = self.content.take_if(|it| it.size == Some(it.body.len()))
        else {
            return;
        };
        let body = String::from_utf8_lossy(&body).into_owned();
        if method == frames::RETURN {
            return self.events.push_back(Event::Returned { body });
        }
        if method == frames::DELIVER {
            assert_eq!(take_short_string(&mut fields), CONSUMER_TAG);
        }
        let delivery =
            Delivery { tag: fields.get_u64(), is_redelivered: fields.get_u8() == 1, body, arrived: Instant::now() };
        if method == frames::DELIVER {
            return self.events.push_back(Event::Delivered(delivery));
        }
        self.fetched = Some(delivery);
        self.replies.push_back((method, fields));
    }

    fn handle_method(&mut self, method: Method, mut fields: Bytes) {
        match method {
            frames::DELIVER | frames::GET_OK | frames::RETURN => {
                self.content = Some(Content { method, fields, size: None, body: Vec::new() });
            }
            frames::ACK | frames::NACK => {
                let (tag, is_multiple) = (fields.get_u64(), fields.get_u8() & 1 == 1);
                self.events.push_back(Event::Confirmed { tag, is_multiple, is_ack: method == frames::ACK });
            }
            frames::CLOSE | frames::CHANNEL_CLOSE => {
                let (condition, description) = (fields.get_u16().to_string(), take_short_string(&mut fields));
                self.end.get_or_insert(Failure { condition, description });
            }
            _ => self.replies.push_back((method, fields)),
        }
    }
}
