//! `moorline receive`.

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::CreditMode;
use fe2o3_amqp::types::messaging::{Batch, Data, DistributionMode, Source, TerminusDurability, TerminusExpiryPolicy};
use fe2o3_amqp::types::primitives::{Symbol, Timestamp, Value};
use moorline_amqp::Sections;
use moorline_amqp::condition::PRECONDITION_FAILED;
use moorline_amqp::message::{Body, View};
use moorline_model::admin::StartingPoint;
use moorline_model::extensions::{CREATED_QUEUE, KEEP_SUBSCRIPTION};
use moorline_model::{FilterSpec, Start};
use moorline_routing::rabbitmq::OFFSET_SPEC;
use moorline_routing::{Address, AddressKind, Filter, Side};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use tokio::time::timeout;

use super::{AmqpClient, ErrorContext, interruption, note_if_created};
use crate::limits::PREFETCH_MESSAGES;
use crate::progress::{self, ProgressBar};
use crate::target::Login;
use crate::words::{messages, parse_duration};
use crate::{Exit, Format, Target, output, stdout};

#[derive(Args)]
pub struct Receive {
    /// A queue, a stream, or a topic as topic://orders/>
    address: String,

    /// Stop after this many messages
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Stop once no message has come for this long [default: wait until interrupted]
    #[arg(short, long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    /// Only the messages that this JMS selector matches
    #[arg(short, long)]
    selector: Option<String>,

    /// In a stream, start at first, last, next, an offset, a time such as 2027-01-04T09:30:00Z, or an age such as 2h
    /// [default: next]
    #[arg(long, value_name = "START", conflicts_with = "durable")]
    from: Option<StartingPoint>,

    /// Read a stream under this name, from where that left off. Only a new name starts at --from
    #[arg(long, value_name = "NAME", conflicts_with = "durable")]
    reader: Option<String>,

    /// Use the durable subscription of this name, and make it if it is missing. It has to have this topic and selector
    #[arg(short, long, value_name = "NAME")]
    durable: Option<String>,

    /// If that subscription has another topic or selector, start it afresh. This destroys its messages
    #[arg(long, requires = "durable")]
    replace: bool,

    /// Share that subscription with other consumers
    #[arg(long, requires = "durable")]
    shared: bool,

    /// Connect under this client ID, as a JMS client does, so that a durable subscription or a reader is its own
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,

    /// Write no line feed after each body
    #[arg(long)]
    raw: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    target: Target,
}

impl Receive {
    pub async fn run(self) -> anyhow::Result<()> {
        if self.raw && self.format.is_json() {
            return Err(Exit::Usage.because("--raw is for bodies, and cannot go with -o json"));
        }
        if stdout::was_closed()? {
            let why = "standard output is closed, so the messages would be lost. To discard them, write >/dev/null";
            return Err(Exit::Failed.because(why));
        }
        let (source, name) = (self.source()?, self.durable_name().unwrap_or("receive"));
        let mut client = AmqpClient::open(&self.target, &self.login, self.client_id.as_deref()).await?;
        let link = Receiver::builder().name(name).source(source).credit_mode(CreditMode::Manual).auto_accept(false);
        let capabilities = [CREATED_QUEUE].into_iter().chain((!self.replace).then_some(KEEP_SUBSCRIPTION));
        let link = link.set_desired_capabilities(capabilities.map(Symbol::from).collect());
        let attached = client.errors.hear(link.attach(&mut client.session)).await;
        let mut receiver = attached.map_err(|error| match client.errors.tap.last_error() {
            Some((condition, _)) if condition == PRECONDITION_FAILED && self.durable.is_some() => {
                Exit::Refused.because(format!("{error}. Give its own topic and selector, or add --replace"))
            }
            _ => error,
        })?;
        receiver.properties(|link| note_if_created(link, &self.address));
        let is_copy = |source: &Source| matches!(source.distribution_mode, Some(DistributionMode::Copy));
        if self.start().is_none() && self.durable.is_none() && receiver.source().as_ref().is_some_and(is_copy) {
            output::note("note: this is a stream, so only new messages come. Add --from first for those that it keeps");
        }
        let (errors, interrupted) = (&client.errors, interruption()?);
        let outcome = tokio::select! {
            outcome = self.transfer(&mut receiver, errors) => outcome,
            interrupted = interrupted => Err(interrupted),
        };
        // The broker answers once the acknowledgements are stored, and puts back uncounted what has none. Closing
        // could end a durable subscription.
        let parted = match self.durable_name() {
            Some(_) => errors.hear(async { receiver.detach().await.map(drop).map_err(|(_, error)| error) }).await,
            None => errors.hear(receiver.close()).await,
        };
        if parted.is_ok() {
            client.close().await;
        }
        outcome.and(parted)
    }

    fn durable_name(&self) -> Option<&str> {
        self.durable.as_deref().or(self.reader.as_deref())
    }

    /// A named reader always has one, so that the broker refuses anything but a stream.
    fn start(&self) -> Option<StartingPoint> {
        self.from.or(self.reader.as_ref().map(|_| StartingPoint::At(Start::Next)))
    }

    fn source(&self) -> anyhow::Result<Source> {
        let mut source = Source::builder().address(self.address.as_str());
        let spec = FilterSpec::from_selector(self.selector.as_deref());
        Filter::compile(&spec).map_err(|error| Exit::Usage.because(error))?;
        for selector in spec.selectors {
            let descriptor = Descriptor::Name("apache.org:selector-filter:string".into());
            source = source.add_to_filter("jms-selector", Described { descriptor, value: Value::String(selector) });
        }
        if let Some(start) = self.start() {
            let descriptor = Descriptor::Name(OFFSET_SPEC.into());
            source = source.add_to_filter(OFFSET_SPEC, Described { descriptor, value: offset_spec(start) });
        }
        if self.reader.is_some() {
            source = source.capabilities(Vec::from_iter(self.client_id.is_none().then(|| Symbol::from("global"))));
            source = source.durable(TerminusDurability::UnsettledState).expiry_policy(TerminusExpiryPolicy::Never);
        }
        if self.durable.is_some() {
            let address =
                Address::parse(&self.address, Side::Source, None).map_err(|error| Exit::Usage.because(error))?;
            if matches!(address.kind, AddressKind::Queue | AddressKind::TemporaryQueue) {
                return Err(Exit::Usage.because(
                    "--durable is for a topic; a queue keeps its messages anyway, and a stream takes --reader",
                ));
            }
            let wanted = [(true, "topic"), (self.client_id.is_none(), "global"), (self.shared, "shared")];
            let capabilities = wanted.into_iter().filter(|(wanted, _)| *wanted).map(|(_, name)| Symbol::from(name));
            source = source.capabilities(capabilities.collect::<Vec<_>>());
            source = source.durable(TerminusDurability::UnsettledState).expiry_policy(TerminusExpiryPolicy::Never);
        }
        Ok(source.build())
    }

    async fn transfer(&self, receiver: &mut Receiver, errors: &ErrorContext) -> anyhow::Result<()> {
        let (wanted, on_terminal) = (self.count.unwrap_or(u64::MAX), std::io::stdout().is_terminal());
        let bar = if on_terminal { ProgressBar::hidden() } else { progress::count("Received", self.count) };
        let mut asked = 0;
        for received in 0..wanted {
            // Never more than is wanted, so that other consumers are not kept from the rest.
            if asked < wanted && asked - received <= PREFETCH_MESSAGES / 2 {
                asked = wanted.min(received + PREFETCH_MESSAGES);
                errors.hear(receiver.set_credit((asked - received) as u32)).await?;
            }
            let Ok(delivery) = timeout(self.timeout.unwrap_or(Duration::MAX), receiver.recv::<Batch<Data>>()).await
            else {
                let short = |count| format!("only {} of {count} came in time", messages(received));
                return self.count.map_or(Ok(()), |count| Err(Exit::Incomplete.because(short(count))));
            };
            let (receipt, wrapped) = delivery.map_err(|error| errors.explain(error))?.into_parts();
            let message = Vec::from_iter(wrapped.body.into_iter().map(|Data(piece)| piece.into_vec())).concat();
            let shown = self.render(&message, on_terminal)?;
            // On another thread, so that a reader that has stalled does not keep a signal from being heard.
            tokio::task::spawn_blocking(move || output::write(&shown)).await??;
            errors.hear(receiver.accept(receipt)).await?;
            bar.inc(1);
        }
        Ok(())
    }

    fn render(&self, message: &[u8], on_terminal: bool) -> anyhow::Result<Vec<u8>> {
        let view = || View::of(message, usize::MAX);
        if self.format.is_json() {
            return Ok((output::escape_json(&serde_json::to_string(&view())?) + "\n").into_bytes());
        }
        let mut body = match Sections::new(message).body() {
            Body::Binary(bytes) => bytes.into_owned(),
            Body::Text(text) => text.into(),
            Body::Value(value) if !value.is_null() => serde_json::to_vec(&view().body)?,
            Body::Value(_) | Body::Absent => Vec::new(),
        };
        if on_terminal {
            let escape = |chunk: std::str::Utf8Chunk| {
                format!("{}{}", output::escape_lines(chunk.valid()), chunk.invalid().escape_ascii())
            };
            body = body.utf8_chunks().map(escape).collect::<String>().into_bytes();
        }
        body.extend((!self.raw).then_some(b'\n'));
        Ok(body)
    }
}

fn offset_spec(start: StartingPoint) -> Value {
    match start {
        StartingPoint::At(Start::Offset(offset)) => Value::Ulong(offset),
        StartingPoint::At(Start::Time(unix_ms)) => {
            Value::Timestamp(Timestamp::from_milliseconds(unix_ms.try_into().unwrap_or(i64::MAX)))
        }
        StartingPoint::At(Start::First | Start::Last | Start::Next) => Value::String(start.to_string()),
        // The filter has no smaller unit.
        StartingPoint::Ago { ms } => Value::String(format!("{}s", ms.div_ceil(1000))),
    }
}
