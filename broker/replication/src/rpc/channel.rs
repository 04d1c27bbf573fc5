//! Messages over a pipe: a length, then MessagePack with field names, so that a later version can add fields.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::Pipe;
use crate::limits::{CHANNEL_IDLE_BYTES, CHANNEL_READ_BYTES, FRAME_BYTES};

const LENGTH_BYTES: usize = size_of::<u32>();

/// An ordered exchange with another pod. Sending and receiving may both be cancelled and begun again.
pub struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
}

pub struct Sender {
    pipe: WriteHalf<Box<dyn Pipe>>,
    unwritten: BytesMut,
}

pub struct Receiver {
    pipe: ReadHalf<Box<dyn Pipe>>,
    unread: BytesMut,
    pub(super) frame_bytes: usize,
}

impl Channel {
    pub(super) fn new(pipe: Box<dyn Pipe>) -> Self {
        let (read, write) = tokio::io::split(pipe);
        Self {
            sender: Sender { pipe: write, unwritten: BytesMut::new() },
            receiver: Receiver { pipe: read, unread: BytesMut::new(), frame_bytes: FRAME_BYTES },
        }
    }

    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }

    pub(crate) async fn exchange<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> io::Result<T> {
        self.sender.send(message).await?;
        self.receiver.recv().await
    }
}

impl Sender {
    /// The message is queued at the call, and goes out with the next one if this future is dropped.
    pub fn send<'s, T: Serialize + ?Sized>(
        &'s mut self,
        message: &T,
    ) -> impl Future<Output = io::Result<()>> + Send + use<'s, T> {
        let queued = self.queue(message);
        async move {
            queued?;
            let large = self.unwritten.len() > CHANNEL_IDLE_BYTES;
            self.pipe.write_all_buf(&mut self.unwritten).await?;
            if large {
                self.unwritten = BytesMut::new();
            }
            self.pipe.flush().await
        }
    }

    fn queue(&mut self, message: &(impl Serialize + ?Sized)) -> io::Result<()> {
        let start = self.unwritten.len();
        self.unwritten.put_u32(0);
        let written = rmp_serde::encode::write_named(&mut (&mut self.unwritten).writer(), message);
        let length = self.unwritten.len() - start - LENGTH_BYTES;
        if let Err(error) = written.map_err(io::Error::other).and_then(|()| check_length(length, FRAME_BYTES)) {
            self.unwritten.truncate(start);
            return Err(error);
        }
        self.unwritten[start..start + LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(())
    }
}

impl Receiver {
    pub async fn recv<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            match self.take()? {
                Some(message) => return Ok(message),
                None => self.fill().await?,
            }
        }
    }

    /// Fails once no byte has come for `silence`. A large message may take longer than that.
    pub async fn recv_unless_silent<T: DeserializeOwned>(&mut self, silence: Duration) -> io::Result<T> {
        loop {
            match self.take()? {
                Some(message) => return Ok(message),
                None => tokio::time::timeout(silence, self.fill()).await??,
            }
        }
    }

    fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some(length) = self.unread.first_chunk().map(|&length| u32::from_be_bytes(length) as usize) else {
            return Ok(None);
        };
        check_length(length, self.frame_bytes)?;
        let end = LENGTH_BYTES + length;
        let Some(frame) = self.unread.get(LENGTH_BYTES..end) else {
            self.unread.reserve(end - self.unread.len());
            return Ok(None);
        };
        let message =
            rmp_serde::from_slice(frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        self.unread.advance(end);
        if length > CHANNEL_IDLE_BYTES {
            self.unread = BytesMut::from(&self.unread[..]);
        }
        Ok(Some(message))
    }

    async fn fill(&mut self) -> io::Result<()> {
        if self.unread.capacity() == self.unread.len() {
            self.unread.reserve(CHANNEL_READ_BYTES);
        }
        match self.pipe.read_buf(&mut self.unread).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed the connection")),
            _ => Ok(()),
        }
    }
}

fn check_length(length: usize, most: usize) -> io::Result<()> {
    let too_long = || format!("a message between pods has {length} bytes, and the limit is {most}");
    if length <= most { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, too_long())) }
}
