use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use rustls::ClientConnection;

use super::Endpoint;
use crate::limits::{OUTPUT_BYTES, SILENCE};

/// TCP that never blocks, with or without TLS. Reading or writing nothing means that it would have blocked.
pub struct Socket {
    /// The buffer is for TLS, which would otherwise ask the kernel for 4 KiB at a time.
    tcp: BufReader<TcpStream>,
    tls: Option<ClientConnection>,
    /// The last read stopped for lack of room, so there may be more that the kernel knows nothing of.
    pub has_more: bool,
}

impl Socket {
    pub fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mut tcp =
            TcpStream::connect(endpoint.address).with_context(|| format!("connect to {}", endpoint.address))?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(SILENCE))?;
        let name = endpoint.address.ip().into();
        let mut tls = endpoint.tls.clone().map(|config| ClientConnection::new(config, name)).transpose()?;
        if let Some(tls) = &mut tls {
            tls.set_buffer_limit(Some(OUTPUT_BYTES));
            tls.complete_io(&mut tcp).context("shake hands over TLS")?;
        }
        tcp.set_nonblocking(true)?;
        let tcp = BufReader::with_capacity(if tls.is_some() { OUTPUT_BYTES } else { 0 }, tcp);
        Ok(Self { tcp, tls, has_more: false })
    }

    /// Whether bytes that it has taken are still to be written.
    pub fn is_behind(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let tcp = self.tcp.get_mut();
        let Some(tls) = &mut self.tls else { return Ok(unless_blocked(tcp.write(bytes))?.unwrap_or(0)) };
        let mut taken = 0;
        loop {
            taken += tls.writer().write(&bytes[taken..])?;
            if !tls.wants_write() || unless_blocked(tls.write_tls(tcp))?.is_none() {
                return Ok(taken);
            }
        }
    }

    pub fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return Ok(unless_ended(self.tcp.get_mut().read(room))?.unwrap_or(0)) };
        let mut filled = 0;
        while filled < room.len() {
            match unless_ended(tls.reader().read(&mut room[filled..])) {
                Ok(Some(read)) => filled += read,
                Ok(None) if unless_blocked(tls.read_tls(&mut self.tcp))?.is_none() => break,
                Ok(None) => _ = tls.process_new_packets().map_err(io::Error::other)?,
                // The broker's last frames come before the news that it has gone.
                Err(_) if filled > 0 => break,
                Err(error) => return Err(error),
            }
        }
        self.has_more = filled == room.len();
        Ok(filled)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tcp.get_ref().as_fd()
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

fn unless_ended(read: io::Result<usize>) -> io::Result<Option<usize>> {
    match unless_blocked(read)? {
        Some(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "it dropped the connection")),
        read => Ok(read),
    }
}
