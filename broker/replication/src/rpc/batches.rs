//! An ordered stream of messages of any size. They travel in batches, and a batch in pieces.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::channel::{Receiver, Sender};
use crate::limits::{BATCH_MESSAGES, PIECE_BYTES};

/// A batch can be larger than a channel's messages may be.
#[derive(Serialize, Deserialize)]
struct Piece {
    bytes: Bytes,
    last: bool,
}

/// Sends what comes to the outbox, until that is closed or the channel breaks.
pub async fn send_batches<T: Serialize>(mut sender: Sender, mut outbox: mpsc::UnboundedReceiver<T>) -> io::Result<()> {
    let mut batch = Vec::new();
    while outbox.recv_many(&mut batch, BATCH_MESSAGES).await > 0 {
        let mut rest = Bytes::from(rmp_serde::to_vec_named(&batch).map_err(io::Error::other)?);
        batch.clear();
        while !rest.is_empty() {
            let bytes = rest.split_to(rest.len().min(PIECE_BYTES));
            sender.send(&Piece { bytes, last: rest.is_empty() }).await?;
        }
    }
    Ok(())
}

pub struct BatchReceiver<T> {
    receiver: Receiver,
    pieces: Vec<u8>,
    batch: std::vec::IntoIter<T>,
}

impl<T: DeserializeOwned> BatchReceiver<T> {
    pub fn new(receiver: Receiver) -> Self {
        Self { receiver, pieces: Vec::new(), batch: Vec::new().into_iter() }
    }

    /// Fails after `silence`. It may be cancelled.
    pub async fn next(&mut self, silence: Duration) -> io::Result<T> {
        loop {
            if let Some(message) = self.batch.next() {
                return Ok(message);
            }
            let Piece { bytes, last } = self.receiver.recv_unless_silent(silence).await?;
            self.pieces.extend_from_slice(&bytes);
            if last {
                self.batch = rmp_serde::from_slice::<Vec<T>>(&std::mem::take(&mut self.pieces))
                    .map_err(io::Error::other)?
                    .into_iter();
            }
        }
    }
}
