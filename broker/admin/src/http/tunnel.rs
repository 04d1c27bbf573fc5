//! A WebSocket as a stream of bytes.
//!
//! tungstenite reads and writes the frames' headers. Its own socket is not used, because that gathers each message
//! whole, outside every budget, and some clients put 16 MiB in one.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use moorline_net::Socket;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use crate::limits::{WEBSOCKET_READ_BYTES, WEBSOCKET_WRITE_BYTES};

const MAX_CONTROL_BYTES: u64 = 125;

pub(super) struct Tunnel<S> {
    socket: BufReader<S>,
    /// As much as has come of the next header, and of a control frame's payload.
    head: Vec<u8>,
    /// What is left of the data frame that is being read, and its mask from there on.
    unread: u64,
    mask: [u8; 4],
    /// Whole frames, of which `written` bytes have gone.
    outgoing: Vec<u8>,
    written: usize,
    /// The answer to the latest ping, which is the only one that needs any.
    pong: Option<Vec<u8>>,
    /// Why nothing more is read: the client has closed, or has broken the protocol.
    ending: Option<CloseCode>,
    close_sent: bool,
}

impl<S: Socket> Tunnel<S> {
    pub fn new(socket: S) -> Self {
        Self {
            socket: BufReader::with_capacity(WEBSOCKET_READ_BYTES, socket),
            head: Vec::new(),
            unread: 0,
            mask: [0; 4],
            outgoing: Vec::new(),
            written: 0,
            pong: None,
            ending: None,
            close_sent: false,
        }
    }

    /// Reads up to the next data, or to the end.
    fn poll_header(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.unread == 0 && self.ending.is_none() {
            match ready!(Pin::new(&mut self.socket).poll_fill_buf(cx))?.first() {
                Some(&byte) => {
                    self.head.push(byte);
                    Pin::new(&mut self.socket).consume(1);
                    self.ending = self.take_head().err();
                }
                None => self.ending = Some(CloseCode::Normal),
            }
            // A failure shows in the next read or write.
            if self.pong.is_some() && !self.close_sent {
                let _ = Pin::new(&mut *self).poll_flush(cx);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Acts on `head` if it is whole.
    fn take_head(&mut self) -> Result<(), CloseCode> {
        let mut cursor = Cursor::new(&self.head);
        let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(|_| CloseCode::Protocol)? else {
            return Ok(());
        };
        let payload = &self.head[cursor.position() as usize..];
        let mut mask =
            header.mask.filter(|_| !(header.rsv1 || header.rsv2 || header.rsv3)).ok_or(CloseCode::Protocol)?;
        match header.opcode {
            OpCode::Data(Data::Binary | Data::Continue) => (self.unread, self.mask) = (length, mask),
            OpCode::Data(_) => return Err(CloseCode::Unsupported),
            OpCode::Control(_) if length > MAX_CONTROL_BYTES || !header.is_final => return Err(CloseCode::Protocol),
            OpCode::Control(_) if (payload.len() as u64) < length => return Ok(()),
            OpCode::Control(Control::Ping) => unmask(self.pong.insert(payload.to_vec()), &mut mask),
            OpCode::Control(Control::Pong) => {}
            OpCode::Control(_) => return Err(CloseCode::Normal),
        }
        self.head.clear();
        Ok(())
    }

    fn queue(&mut self, opcode: OpCode, payload: &[u8]) {
        let (header, length) = (FrameHeader { opcode, ..FrameHeader::default() }, payload.len() as u64);
        self.outgoing.reserve(header.len(length) + payload.len());
        header.format(length, &mut self.outgoing).expect("a vector takes any write");
        self.outgoing.extend_from_slice(payload);
    }

    fn poll_outgoing(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        loop {
            while self.written < self.outgoing.len() {
                match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.outgoing[self.written..]))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    count => self.written += count,
                }
            }
            (self.outgoing, self.written) = (Vec::new(), 0);
            let Some(pong) = self.pong.take() else { return Poll::Ready(Ok(())) };
            self.queue(OpCode::Control(Control::Pong), &pong);
        }
    }
}

fn unmask(bytes: &mut [u8], mask: &mut [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut();
    let key = u32::from_ne_bytes(*mask);
    words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ key).to_ne_bytes());
    rest.iter_mut().zip(*mask).for_each(|(byte, key)| *byte ^= key);
    mask.rotate_left(rest.len());
}

impl<S: Socket> AsyncRead for Tunnel<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (this, start) = (self.get_mut(), buffer.filled().len());
        // Many clients send a frame for each message, and those should still be handled in batches.
        let outcome = loop {
            match this.poll_header(cx) {
                Poll::Ready(Ok(())) if this.ending.is_none() && buffer.remaining() > 0 => {}
                other => break other,
            }
            let room = buffer.remaining().min(usize::try_from(this.unread).unwrap_or(usize::MAX));
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
            match Pin::new(&mut this.socket).poll_read(cx, &mut part) {
                Poll::Ready(Ok(())) if !part.filled().is_empty() => unmask(part.filled_mut(), &mut this.mask),
                other => break other,
            }
            let count = part.filled().len();
            this.unread -= count as u64;
            buffer.advance(count);
        };
        if buffer.filled().len() > start { Poll::Ready(Ok(())) } else { outcome }
    }
}

impl<S: Socket> AsyncWrite for Tunnel<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_outgoing(cx))?;
        let taken = &bytes[..bytes.len().min(WEBSOCKET_WRITE_BYTES)];
        self.queue(OpCode::Data(Data::Binary), taken);
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_outgoing(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.close_sent, true) {
            let code = u16::from(self.ending.unwrap_or(CloseCode::Normal));
            self.pong = None;
            self.queue(OpCode::Control(Control::Close), &code.to_be_bytes());
        }
        ready!(self.poll_outgoing(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tungstenite::protocol::frame::Frame;

    use super::*;

    fn masked(mut frame: Frame) -> Vec<u8> {
        let mut bytes = Vec::new();
        frame.header_mut().mask = Some([1, 20, 130, 255]);
        frame.format(&mut bytes).unwrap();
        bytes
    }

    /// What comes out of a tunnel that gets `sent` in pieces, and what it answers.
    async fn through(sent: &[u8], piece_bytes: usize) -> (Vec<u8>, Vec<u8>) {
        let (client, server) = duplex(piece_bytes);
        let (mut from_server, mut to_server) = tokio::io::split(client);
        let (mut received, mut answers) = (Vec::new(), Vec::new());
        let serve = async {
            let mut tunnel = Tunnel::new(server);
            tunnel.read_to_end(&mut received).await.unwrap();
            tunnel.write_all(b"bye").await.unwrap();
            tunnel.shutdown().await.unwrap();
        };
        let _ = tokio::join!(serve, to_server.write_all(sent), from_server.read_to_end(&mut answers));
        (received, answers)
    }

    #[tokio::test]
    async fn data_passes_however_it_is_cut_and_a_ping_in_its_midst_is_answered() {
        let data: Vec<_> = (0..70_001_u32).map(|number| number as u8).collect();
        let frames = [
            Frame::message(data[..3].to_vec(), OpCode::Data(Data::Binary), false),
            Frame::ping(&b"there?"[..]),
            Frame::message(Vec::new(), OpCode::Data(Data::Continue), false),
            Frame::message(data[3..].to_vec(), OpCode::Data(Data::Continue), true),
            Frame::close(None),
        ];
        let sent = frames.map(masked).concat();
        for piece_bytes in [3, 1000, 1 << 20] {
            let expected = b"\x8a\x06there?\x82\x03bye\x88\x02\x03\xe8".to_vec();
            assert_eq!(through(&sent, piece_bytes).await, (data.clone(), expected));
        }
    }

    #[tokio::test]
    async fn a_frame_that_breaks_the_rules_ends_the_stream_and_the_close_says_why() {
        let text = masked(Frame::message(&b"text"[..], OpCode::Data(Data::Text), true));
        let unmasked = b"\x82\x01x".to_vec();
        for (sent, code) in [(text, 1003_u16), (unmasked, 1002), (masked(Frame::ping(vec![0; 126])), 1002)] {
            let (received, answers) = through(&sent, 1000).await;
            assert!(received.is_empty() && answers.ends_with(&code.to_be_bytes()), "{code}");
        }
    }
}
