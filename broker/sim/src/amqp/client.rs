//! One connection. It reads only while a call waits, and any call may be cancelled.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use bytes::BytesMut;
use moorline_amqp::message::{STREAM_OFFSET, Sections};
use moorline_amqp::{Encoded, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

use super::frames::{self, Message, Terminus, body_of, composite, field, fields_of, take_frame, write_frame};

const WINDOW: u32 = 1 << 20;

/// The broker's error. Both parts are empty if it gave none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    pub condition: String,
    pub description: String,
}

impl Failure {
    pub fn local(description: &str) -> Self {
        Self { condition: "client".to_owned(), description: description.to_owned() }
    }

    fn read(error: Value<'_>) -> Self {
        let fields = fields_of(error).unwrap_or_default().1;
        let text = |position| field(&fields, position).as_text().unwrap_or_default().to_owned();
        Self { condition: text(0), description: text(1) }
    }
}

pub struct Login {
    /// Without a password, the common name of its certificate.
    pub user: String,
    pub password: Option<String>,
    pub container: String,
    pub has_client_id: bool,
}

impl Login {
    pub fn new(user: &str) -> Self {
        Self {
            user: user.to_owned(),
            password: None,
            container: format!("{:x}", fastrand::u64(..)),
            has_client_id: false,
        }
    }

    pub fn container(self, container: &str) -> Self {
        Self { container: container.to_owned(), ..self }
    }

    #[cfg(test)]
    pub fn password(self, password: &str) -> Self {
        Self { password: Some(password.to_owned()), ..self }
    }

    pub fn client_id(self, id: &str) -> Self {
        Self { has_client_id: true, ..self.container(id) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Link(u32);

pub struct Delivery {
    id: u32,
    pub body: String,
    /// Set if it is from a stream.
    pub offset: Option<u64>,
}

#[derive(Default)]
struct LinkState {
    name: String,
    is_receiver: bool,
    /// The broker's handle, and the address in its terminus. A refusal has no terminus.
    answer: Option<(u64, Option<String>)>,
    delivery_count: u32,
    delivery_limit: u32,
    /// The first frames of a delivery, and its id.
    partial: Option<(u32, Vec<u8>)>,
    deliveries: VecDeque<Delivery>,
    has_sent_detach: bool,
    end: Option<Failure>,
}

pub struct Client {
    socket: DuplexStream,
    input: BytesMut,
    output: BytesMut,
    /// The last of the broker's frames that a call may wait for: the outcome of SASL, the begin and the end.
    stage: u64,
    links: Vec<LinkState>,
    transfers_in: u32,
    transfers_out: u32,
    outcomes: BTreeMap<u32, Result<(), Failure>>,
    end: Option<Failure>,
}

impl Client {
    pub async fn open(socket: DuplexStream, login: &Login) -> Result<Self, Failure> {
        let (input, links, outcomes) = Default::default();
        let output = frames::SASL_HEADER.into();
        let mut client =
            Self { socket, input, output, stage: 0, links, transfers_in: 0, transfers_out: 0, outcomes, end: None };
        let (mechanism, response) = match &login.password {
            Some(password) => ("PLAIN", format!("\0{}\0{password}", login.user)),
            None => ("EXTERNAL", String::new()),
        };
        client.write(frames::SASL_INIT, &[Encoded::symbol(mechanism), Encoded::binary(response.as_bytes())]);
        client.reach(frames::SASL_OUTCOME).await?;
        let mut open = vec![Encoded::string(&login.container)];
        open.resize(8, Encoded::null());
        open.extend(login.has_client_id.then(|| Encoded::symbol("sole-connection-for-container")));
        client.output.extend_from_slice(frames::AMQP_HEADER);
        client.write(frames::OPEN, &open);
        client.write(frames::BEGIN, &[Encoded::null(), Encoded::uint(0), Encoded::uint(WINDOW), Encoded::uint(WINDOW)]);
        client.reach(frames::BEGIN).await.map(|()| client)
    }

    pub async fn sender(&mut self, target: impl Into<Terminus>) -> Result<Link, Failure> {
        self.attach(target.into(), false).await
    }

    /// It has no credit yet.
    pub async fn receiver(&mut self, source: impl Into<Terminus>) -> Result<Link, Failure> {
        self.attach(source.into(), true).await
    }

    /// The address in the broker's answer.
    pub fn address(&self, link: Link) -> String {
        self.links[link.0 as usize].answer.clone().and_then(|(_, address)| address).unwrap_or_default()
    }

    pub fn credit(&self, link: Link) -> u32 {
        let link = &self.links[link.0 as usize];
        if link.end.is_some() { 0 } else { link.delivery_limit.saturating_sub(link.delivery_count) }
    }

    /// Sends a message if the link has credit, and returns its id.
    pub fn post<'a>(&mut self, link: Link, message: impl Into<Message<'a>>) -> Option<u32> {
        self.credit(link).checked_sub(1)?;
        let id = self.transfers_out;
        self.transfers_out += 1;
        self.links[link.0 as usize].delivery_count += 1;
        let transfer = [Encoded::uint(link.0), Encoded::uint(id), Encoded::binary(&id.to_be_bytes()), Encoded::uint(0)];
        write_frame(&mut self.output, frames::TRANSFER, &transfer, &message.into().encode());
        Some(id)
    }

    pub async fn outcome(&mut self, id: u32) -> Result<(), Failure> {
        self.until(|client| client.outcomes.remove(&id)).await?
    }

    /// The id and the outcome of any message that was posted.
    pub async fn next_outcome(&mut self) -> Result<(u32, Result<(), Failure>), Failure> {
        self.until(|client| client.outcomes.pop_first()).await
    }

    /// Waits for credit, and then for the message to be accepted.
    pub async fn send<'a>(&mut self, link: Link, message: impl Into<Message<'a>>) -> Result<(), Failure> {
        let message = message.into();
        let id = self.until_on(link, |client| client.post(link, message)).await?;
        self.until_on(link, |client| client.outcomes.remove(&id)).await?
    }

    pub fn grant(&mut self, link: Link, credit: u32) {
        self.flow(link, credit, false);
    }

    pub fn add_credit(&mut self, link: Link, more: u32) {
        if more > 0 {
            self.grant(link, self.credit(link) + more);
        }
    }

    pub async fn receive(&mut self, link: Link) -> Result<Delivery, Failure> {
        self.until_on(link, |client| client.links[link.0 as usize].deliveries.pop_front()).await
    }

    pub fn accept(&mut self, delivery: &Delivery) {
        self.settle(delivery, frames::ACCEPTED, &[]);
    }

    pub fn reject(&mut self, delivery: &Delivery) {
        self.settle(delivery, frames::REJECTED, &[]);
    }

    pub fn release(&mut self, delivery: &Delivery) {
        self.settle(delivery, frames::RELEASED, &[]);
    }

    /// Settles it as modified, with delivery-failed.
    pub fn fail(&mut self, delivery: &Delivery) {
        self.settle(delivery, frames::MODIFIED, &[Encoded::bool(true)]);
    }

    fn settle(&mut self, delivery: &Delivery, outcome: u64, fields: &[Encoded]) {
        let (id, yes) = (Encoded::uint(delivery.id), Encoded::bool(true));
        self.write(frames::DISPOSITION, &[yes.clone(), id.clone(), id, yes, composite(outcome, fields)]);
    }

    /// Accepts all that the link's queue has now.
    pub async fn drain(&mut self, link: Link) -> Result<Vec<String>, Failure> {
        self.flow(link, WINDOW, true);
        self.until_on(link, |client| (client.credit(link) == 0).then_some(())).await?;
        let deliveries = self.take_deliveries(link);
        deliveries.iter().for_each(|delivery| self.accept(delivery));
        self.flush().await?;
        Ok(deliveries.into_iter().map(|delivery| delivery.body).collect())
    }

    /// Asks for all that there is, and settles nothing. Unlike [`Self::drain`], it fails if the link ends.
    pub async fn await_drain(&mut self, link: Link) -> Result<(), Failure> {
        self.flow(link, WINDOW, true);
        let is_drained = |state: &LinkState| state.delivery_count == state.delivery_limit;
        self.until_on(link, |client| is_drained(&client.links[link.0 as usize]).then_some(())).await
    }

    /// Those that have been read from the socket.
    pub fn take_deliveries(&mut self, link: Link) -> VecDeque<Delivery> {
        mem::take(&mut self.links[link.0 as usize].deliveries)
    }

    /// Does not wait for the answer.
    pub fn start_detach(&mut self, link: Link, closes: bool) {
        if !mem::replace(&mut self.links[link.0 as usize].has_sent_detach, true) {
            self.write(frames::DETACH, &[Encoded::uint(link.0), Encoded::bool(closes)]);
        }
    }

    pub async fn detach(&mut self, link: Link, closes: bool) -> Result<(), Failure> {
        self.start_detach(link, closes);
        let end = self.link_end(link).await?;
        if end == Failure::default() { Ok(()) } else { Err(end) }
    }

    /// Waits for the broker's detach.
    pub async fn link_end(&mut self, link: Link) -> Result<Failure, Failure> {
        self.until(|client| client.links[link.0 as usize].end.clone()).await
    }

    pub async fn end_session(&mut self) -> Result<(), Failure> {
        self.write(frames::END, &[]);
        self.reach(frames::END).await
    }

    pub async fn close(mut self) -> Result<(), Failure> {
        self.write(frames::CLOSE, &[]);
        let end = self.connection_end().await;
        if end == Failure::default() { Ok(()) } else { Err(end) }
    }

    /// Waits for the broker's close, or for the socket's end.
    pub async fn connection_end(&mut self) -> Failure {
        let Err(end) = self.until(|_| None::<std::convert::Infallible>).await;
        end
    }

    /// Reads and writes for this long.
    pub async fn idle(&mut self, time: Duration) -> Result<(), Failure> {
        timeout(time, self.connection_end()).await.map_or(Ok(()), Err)
    }

    async fn attach(&mut self, terminus: Terminus, is_receiver: bool) -> Result<Link, Failure> {
        let link = Link(self.links.len() as u32);
        let name = terminus.name.clone().unwrap_or_else(|| format!("link-{}", link.0));
        let (theirs, ours) = (terminus.encode(is_receiver), Terminus::default().encode(!is_receiver));
        let (source, target) = if is_receiver { (theirs, ours) } else { (ours, theirs) };
        let mut attach = vec![Encoded::string(&name), Encoded::uint(link.0), Encoded::bool(is_receiver)];
        let null = Encoded::null;
        attach.extend([null(), null(), source, target, null(), null(), Encoded::uint(0)]);
        self.write(frames::ATTACH, &attach);
        self.links.push(LinkState { name, is_receiver, ..LinkState::default() });
        let is_accepted = |link: &LinkState| link.answer.as_ref().is_some_and(|(_, address)| address.is_some());
        self.until_on(link, |client| is_accepted(&client.links[link.0 as usize]).then_some(link)).await
    }

    fn flow(&mut self, link: Link, credit: u32, drains: bool) {
        let state = &mut self.links[link.0 as usize];
        state.delivery_limit = state.delivery_count + credit;
        let counts = [self.transfers_in, WINDOW, self.transfers_out, WINDOW, link.0, state.delivery_count, credit];
        let fields = counts.map(Encoded::uint).into_iter().chain([Encoded::null(), Encoded::bool(drains)]);
        self.write(frames::FLOW, &fields.collect::<Vec<_>>());
    }

    fn write(&mut self, code: u64, fields: &[Encoded]) {
        write_frame(&mut self.output, code, fields, &[]);
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        self.socket.write_all_buf(&mut self.output).await.map_err(|_| Failure::local("the socket has closed"))
    }

    async fn reach(&mut self, stage: u64) -> Result<(), Failure> {
        self.until(|client| (client.stage == stage).then_some(())).await
    }

    /// Fails also if the link ends first.
    async fn until_on<T>(&mut self, link: Link, mut look: impl FnMut(&mut Self) -> Option<T>) -> Result<T, Failure> {
        self.until(|client| look(client).map(Ok).or_else(|| client.links[link.0 as usize].end.clone().map(Err))).await?
    }

    async fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> Result<T, Failure> {
        loop {
            if let Some(found) = look(self) {
                return Ok(found);
            }
            self.end.clone().map_or(Ok(()), Err)?;
            // A broker that has hung up may have said why.
            let _ = self.flush().await;
            let has_ended = !matches!(self.socket.read_buf(&mut self.input).await, Ok(1..));
            while let Some(frame) = take_frame(&mut self.input) {
                assert!(frame.is_empty() || self.handle(&frame).is_some(), "the broker sent a bad frame: {frame:?}");
            }
            self.end = self.end.take().or(has_ended.then(|| Failure::local("the socket has closed")));
        }
    }

    fn handle(&mut self, frame: &[u8]) -> Option<()> {
        let (performative, payload) = Value::split(frame)?;
        let (code, fields) = fields_of(performative)?;
        let at = |position| field(&fields, position);
        let count = |position| at(position).as_u64().map(|number| number as u32);
        match code {
            frames::SASL_OUTCOME if count(0)? != 0 => self.end = Some(Failure::local("the login was refused")),
            frames::SASL_OUTCOME | frames::BEGIN | frames::END => self.stage = code,
            frames::ATTACH => {
                let link =
                    self.links.iter_mut().find(|it| it.answer.is_none() && Some(&*it.name) == at(0).as_text())?;
                let terminus = fields_of(at(if link.is_receiver { 5 } else { 6 }));
                let address = terminus.map(|(_, it)| field(&it, 0).as_text().unwrap_or_default().to_owned());
                link.answer = Some((at(1).as_u64()?, address));
            }
            frames::FLOW if !at(4).is_null() => {
                let (_, link) = self.link_of(at(4))?;
                match link.is_receiver {
                    true => link.delivery_count = count(5)?,
                    false => link.delivery_limit = count(5).unwrap_or(0) + count(6)?,
                }
            }
            frames::TRANSFER => {
                self.transfers_in += 1;
                let (_, link) = self.link_of(at(0))?;
                let (id, mut sections) = link.partial.take().or_else(|| Some((count(1)?, Vec::new())))?;
                sections.extend_from_slice(payload);
                if at(5).as_bool() == Some(true) {
                    link.partial = Some((id, sections));
                } else {
                    link.delivery_count += 1;
                    let offset = Sections::new(&sections).annotation(STREAM_OFFSET).and_then(|it| it.as_u64());
                    link.deliveries.push_back(Delivery { id, body: body_of(&sections)?, offset });
                }
            }
            frames::DISPOSITION if at(0).as_bool()? => {
                let (state, details) = fields_of(at(4))?;
                let outcome = if state == frames::ACCEPTED { Ok(()) } else { Err(Failure::read(field(&details, 0))) };
                self.outcomes.extend((count(1)?..=count(2).or(count(1))?).map(|id| (id, outcome.clone())));
            }
            frames::DETACH => {
                let (link, state) = self.link_of(at(0))?;
                state.end = Some(Failure::read(at(2)));
                self.start_detach(link, true);
            }
            frames::CLOSE => self.end = Some(Failure::read(at(0))),
            _ => {}
        }
        Some(())
    }

    fn link_of(&mut self, handle: Value<'_>) -> Option<(Link, &mut LinkState)> {
        let has_it = |link: &LinkState| link.end.is_none() && link.answer.as_ref().map(|it| it.0) == handle.as_u64();
        (0..).map(Link).zip(&mut self.links).find(|(_, link)| link.answer.is_some() && has_it(link))
    }
}
