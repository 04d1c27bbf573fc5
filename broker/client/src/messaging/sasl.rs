//! A client's side of SASL PLAIN and ANONYMOUS. The AMQP library limits these frames to 512 bytes, which no token fits.

use anyhow::ensure;
use fe2o3_amqp::types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};
use moorline_admin_client::Socket;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::limits::FRAME_BYTES;

const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
/// What follows a frame's size: the body's offset in words, the type, and two unused bytes.
const FRAME_HEADER: [u8; 4] = [2, 1, 0, 0];

/// `None` if the broker does not offer the mechanism.
pub(super) async fn log_in(
    socket: &mut impl Socket,
    credentials: Option<&(String, String)>,
) -> anyhow::Result<Option<SaslCode>> {
    let mut header = PROTOCOL_HEADER;
    socket.write_all(&header).await?;
    socket.flush().await?;
    socket.read_exact(&mut header).await?;
    ensure!(header == PROTOCOL_HEADER, "that port does not speak AMQP 1.0 with SASL");

    let mechanism = if credentials.is_some() { "PLAIN" } else { "ANONYMOUS" }.into();
    if !read::<SaslMechanisms>(socket).await?.sasl_server_mechanisms.contains(&mechanism) {
        return Ok(None);
    }
    let initial_response = credentials.map(|(user, password)| format!("\0{user}\0{password}").into_bytes().into());
    let body = serde_amqp::to_vec(&SaslInit { mechanism, initial_response, hostname: None })?;
    let size = u32::try_from(size_of::<u32>() + FRAME_HEADER.len() + body.len())?;
    socket.write_all(&[&size.to_be_bytes()[..], &FRAME_HEADER, &body].concat()).await?;
    socket.flush().await?;
    Ok(Some(read::<SaslOutcome>(socket).await?.code))
}

async fn read<T: DeserializeOwned>(socket: &mut impl Socket) -> anyhow::Result<T> {
    let size = socket.read_u32().await?;
    ensure!(size <= FRAME_BYTES, "a SASL frame has {size} bytes");
    let mut rest = vec![0; (size as usize).saturating_sub(size_of::<u32>())];
    socket.read_exact(&mut rest).await?;
    Ok(serde_amqp::from_slice(rest.get(FRAME_HEADER.len()..).unwrap_or_default())?)
}
