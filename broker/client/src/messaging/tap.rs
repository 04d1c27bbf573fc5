//! Stands between the socket and fe2o3-amqp, and reads the broker's frames first.
//!
//! That library decodes every message in full. It cannot read a dead letter's annotations, and deep nesting overflows
//! its stack. So each transfer's payload is wrapped in a data section here, and joining those gives the message's bytes.

use std::io;
use std::sync::{Arc, Mutex};

use moorline_admin_client::Socket;
use moorline_amqp::{Descriptor, Value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};

use crate::limits::FRAME_BYTES;

const HEAD_BYTES: usize = 8;
const DATA_SECTION: [u8; 4] = [0x00, 0x53, 0x75, 0xb0];
const TRANSFER: u64 = 0x14;
/// Detach, end and close, each with the place of its error.
const ENDINGS: [(u64, usize); 3] = [(0x16, 2), (0x17, 0), (0x18, 0)];

#[derive(Clone, Default)]
pub(super) struct Tap(Arc<Mutex<Option<(String, String)>>>);

impl Tap {
    pub fn insert(socket: Box<dyn Socket>) -> (impl AsyncRead + AsyncWrite + std::fmt::Debug + Unpin, Self) {
        let ((incoming, outgoing), (near, far)) = (tokio::io::split(socket), tokio::io::duplex(FRAME_BYTES as usize));
        let tap = Self::default();
        // However it ends, the library sees the end of the stream.
        tokio::spawn(tap.clone().relay(BufReader::new(incoming), far));
        (tokio::io::join(near, outgoing), tap)
    }

    /// The condition and the description with which the broker last ended anything.
    pub fn last_error(&self) -> Option<(String, String)> {
        self.0.lock().ok()?.clone()
    }

    async fn relay(self, mut incoming: impl AsyncRead + Unpin, mut library: DuplexStream) -> io::Result<()> {
        loop {
            let mut frame = vec![0; HEAD_BYTES];
            incoming.read_exact(&mut frame).await?;
            let size = u32::from_be_bytes([frame[0], frame[1], frame[2], frame[3]]);
            // A protocol header reads as a size beyond this. So does nonsense, which the library will report.
            if size <= FRAME_BYTES && size as usize > HEAD_BYTES {
                frame.resize(size as usize, 0);
                incoming.read_exact(&mut frame[HEAD_BYTES..]).await?;
                if let Some(payload_bytes) = self.inspect(&frame) {
                    wrap(&mut frame, payload_bytes);
                }
            }
            library.write_all(&frame).await?;
        }
    }

    /// The size of the payload, if this is a transfer.
    fn inspect(&self, frame: &[u8]) -> Option<usize> {
        let (performative, payload) = Value::split(frame.get(4 * usize::from(frame[4])..)?)?;
        let (Descriptor::Code(code), fields) = performative.as_described()? else { return None };
        if let Some((_, place)) = ENDINGS.iter().find(|(ending, _)| *ending == code) {
            let mut error = fields.as_list()?.nth(*place)?.as_described()?.1.as_list()?;
            let mut text = || error.next().and_then(Value::as_text).unwrap_or_default().to_owned();
            *self.0.lock().ok()? = Some((text(), text()));
        }
        (code == TRANSFER).then_some(payload.len())
    }
}

fn wrap(frame: &mut Vec<u8>, payload_bytes: usize) {
    let start = frame.len() - payload_bytes;
    frame.splice(start..start, DATA_SECTION.into_iter().chain((payload_bytes as u32).to_be_bytes()));
    let size = frame.len() as u32;
    frame[..4].copy_from_slice(&size.to_be_bytes());
}
