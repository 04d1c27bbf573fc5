//! From the first byte to an open connection: protocol headers, SASL and open.

use bytes::Buf;
use fe2o3_amqp_types::sasl::SaslCode;

use super::Connection;
use crate::frame::control::{self, Open, OpenForm};
use crate::frame::{self, AMQP_HEADER, Fields, Frame, Layer, SASL_HEADER, quoted, sasl};
use crate::limits::{MAX_FRAME_BYTES, MAX_PERFORMATIVE_BYTES, MIN_FRAME_BYTES, MIN_IDLE_TIMEOUT};
use crate::value::Kind;
use crate::{Credentials, Error, Event, Mechanism, Value, condition};

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// What the connection waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    FirstHeader,
    SaslInit,
    SaslResponse(Mechanism),
    LoginAnswer(Layer),
    /// The AMQP header after SASL. Ours is sent only after the client's: some clients hang if it arrives together with
    /// the SASL outcome.
    HeaderAfterSasl,
    ClientOpen,
    OpenAnswer,
    Open,
    Closed,
}

impl Connection {
    /// The hostname in the client's SASL init, until its open has come. Not every client sends one.
    pub fn sasl_hostname(&self) -> Option<&str> {
        self.sasl_hostname.as_deref()
    }

    /// Answers [`Event::Login`]. A refusal closes the connection.
    pub fn answer_login(&mut self, accepted: bool) {
        if accepted {
            self.accept_login_with(None);
        } else if matches!(self.phase, Phase::LoginAnswer(_)) {
            self.close(Some(Error::new(condition::UNAUTHORIZED_ACCESS, "the login was refused")));
        }
    }

    /// Answers [`Event::Login`], with the mechanism's last message if it has one.
    pub fn accept_login_with(&mut self, data: Option<&[u8]>) {
        match self.phase {
            Phase::LoginAnswer(Layer::Sasl) => {
                self.output.sasl_frame(|out| sasl::write_outcome(out, SaslCode::Ok, data));
                self.phase = Phase::HeaderAfterSasl;
            }
            Phase::LoginAnswer(Layer::Amqp) => {
                self.output.bytes.extend(AMQP_HEADER);
                self.phase = Phase::ClientOpen;
            }
            _ => {}
        }
    }

    /// Answers [`Credentials::Scram`] with the server's first message. The client's reply is another [`Event::Login`].
    pub fn challenge_login(&mut self, challenge: &[u8]) {
        if self.phase == Phase::LoginAnswer(Layer::Sasl) {
            self.challenge(Mechanism::ScramSha256, challenge);
        }
    }

    fn challenge(&mut self, mechanism: Mechanism, challenge: &[u8]) {
        self.output.sasl_frame(|out| sasl::write_challenge(out, challenge));
        self.phase = Phase::SaslResponse(mechanism);
    }

    /// Answers [`Event::Open`].
    pub fn accept_open(&mut self) {
        if self.phase != Phase::OpenAnswer {
            return;
        }
        if self.output.try_frame(0, |out| control::write_open(out, &self.config, OpenForm::Accepted)) {
            self.phase = Phase::Open;
        } else {
            self.fail(Error::new(condition::FRAME_SIZE_TOO_SMALL, "the server's open needs a larger max-frame-size"));
        }
    }

    /// Answers [`Event::Open`] with an open that says that it failed, and a close.
    pub fn refuse_open(&mut self, error: Error) {
        if self.phase == Phase::OpenAnswer {
            self.close(Some(error));
        }
    }

    pub(super) fn advance_handshake(&mut self) -> Result<bool, Error> {
        let layer = match self.phase {
            Phase::FirstHeader | Phase::HeaderAfterSasl => return self.take_header(),
            Phase::SaslInit | Phase::SaslResponse(_) => Layer::Sasl,
            Phase::ClientOpen => Layer::Amqp,
            Phase::LoginAnswer(_) | Phase::OpenAnswer | Phase::Open | Phase::Closed => return Ok(false),
        };
        let Some(frame) = Frame::take(&mut self.input.bytes, layer, MAX_PERFORMATIVE_BYTES)? else { return Ok(false) };
        if frame.body.is_empty() && layer == Layer::Amqp {
            return Ok(true);
        }
        let (mut fields, _) = frame::performative(&frame.body)?;
        match (self.phase, fields.kind) {
            (Phase::SaslInit, Kind::SaslInit) => self.on_sasl_init(fields)?,
            (Phase::SaslResponse(mechanism), Kind::SaslResponse) => {
                let response = fields.require("response", Value::as_binary)?;
                self.ask_login(Layer::Sasl, sasl::read_response(mechanism, response)?);
            }
            (Phase::ClientOpen, Kind::Open) => self.on_open(Open::read(fields)?)?,
            (_, kind) => {
                return Err(Error::new(condition::ILLEGAL_STATE, format!("{kind} is out of place before open")));
            }
        }
        Ok(true)
    }

    fn take_header(&mut self) -> Result<bool, Error> {
        let first = self.phase == Phase::FirstHeader;
        let received = &self.input.bytes[..self.input.bytes.len().min(AMQP_HEADER.len())];
        let sasl = first && SASL_HEADER.starts_with(received);
        if !sasl && !AMQP_HEADER.starts_with(received) {
            let description = match received {
                [TLS_HANDSHAKE, ..] => "the client speaks TLS on a port without it",
                _ => "the client did not send the protocol header of AMQP 1.0",
            };
            self.output.bytes.extend(if first { SASL_HEADER } else { AMQP_HEADER });
            return Err(frame::framing_error(description.to_owned()));
        }
        if received.len() < AMQP_HEADER.len() {
            return Ok(false);
        }
        self.input.bytes.advance(AMQP_HEADER.len());
        if sasl {
            self.output.bytes.extend(SASL_HEADER);
            self.output.sasl_frame(|out| sasl::write_mechanisms(out, &self.config.mechanisms));
            self.phase = Phase::SaslInit;
        } else if first {
            self.ask_login(Layer::Amqp, Credentials::NoSasl);
        } else {
            self.output.bytes.extend(AMQP_HEADER);
            self.phase = Phase::ClientOpen;
        }
        Ok(true)
    }

    fn on_sasl_init(&mut self, mut fields: Fields<'_>) -> Result<(), Error> {
        let name = fields.require("mechanism", Value::as_text)?;
        let response = fields.read("initial-response", Value::as_binary)?.unwrap_or_default();
        self.sasl_hostname = fields.value().and_then(Value::as_text).map(str::to_owned);
        match self.config.mechanisms.iter().find(|mechanism| mechanism.name() == name) {
            Some(&mechanism @ (Mechanism::Plain | Mechanism::ScramSha256 | Mechanism::XOAuth2))
                if response.is_empty() =>
            {
                self.challenge(mechanism, &[]);
            }
            Some(&mechanism) => self.ask_login(Layer::Sasl, sasl::read_response(mechanism, response)?),
            None => {
                let description = format!("the SASL mechanism {:?} is not offered", quoted(name));
                return Err(Error::new(condition::UNAUTHORIZED_ACCESS, description));
            }
        }
        Ok(())
    }

    fn ask_login(&mut self, layer: Layer, credentials: Credentials) {
        self.phase = Phase::LoginAnswer(layer);
        self.events.push_back(Event::Login(credentials));
    }

    fn on_open(&mut self, open: Open) -> Result<(), Error> {
        let invalid = |description| Err(Error::new(condition::INVALID_FIELD, description));
        if (open.max_frame_bytes as usize) < MIN_FRAME_BYTES {
            return invalid(format!("open: max-frame-size must be at least {MIN_FRAME_BYTES}"));
        }
        if open.idle_timeout.is_some_and(|timeout| timeout < MIN_IDLE_TIMEOUT) {
            return invalid(format!("open: idle-time-out must be at least {} ms", MIN_IDLE_TIMEOUT.as_millis()));
        }
        self.output.max_frame_bytes = MAX_FRAME_BYTES.min(open.max_frame_bytes as usize);
        self.sessions.peer_channel_max = open.channel_max;
        self.timers.peer_idle_timeout = open.idle_timeout;
        (self.phase, self.sasl_hostname) = (Phase::OpenAnswer, None);
        self.events.push_back(Event::Open(open.remote));
        Ok(())
    }

    /// Tells the client that the connection is over, in whatever form the present phase allows.
    pub(super) fn write_close_for_phase(&mut self, error: Option<&Error>) {
        match self.phase {
            Phase::FirstHeader | Phase::HeaderAfterSasl | Phase::Closed => {}
            // This is how a server says that it requires SASL.
            Phase::LoginAnswer(Layer::Amqp) => self.output.bytes.extend(SASL_HEADER),
            Phase::SaslInit | Phase::SaslResponse(_) | Phase::LoginAnswer(Layer::Sasl) => {
                // Clients stop retrying when told that their credentials are wrong, so send that code only if they are.
                let refused = error.is_some_and(|error| error.condition == condition::UNAUTHORIZED_ACCESS);
                let code = if refused { SaslCode::Auth } else { SaslCode::SysTemp };
                self.output.sasl_frame(|out| sasl::write_outcome(out, code, None));
            }
            Phase::ClientOpen | Phase::OpenAnswer | Phase::Open => {
                if self.phase != Phase::Open {
                    self.output.frame(0, |out, _| control::write_open(out, &self.config, OpenForm::Failed));
                }
                self.output.frame(0, |out, max| control::write_close(out, error, max));
            }
        }
    }
}
