//! `moorline peek`.

use clap::Args;
use moorline_admin_client::with_query;
use moorline_amqp::message::{BodyEncoding, View};
use moorline_model::MAX_MESSAGE_BYTES;
use moorline_model::admin::{MessagePage, MessageState, Peeked, QueueKind, QueueView, StartingPoint};
use serde_json::{Map, Value};

use crate::limits::{PEEK_PAGE_MESSAGES, PREVIEW_CHARACTERS};
use crate::named::{self, Named};
use crate::words::{age, joined, or_dash, time};
use crate::{Admin, Format, Table, Target, output, progress};

#[derive(Args)]
pub struct Peek {
    #[command(flatten)]
    named: Named,

    /// The most messages to show
    #[arg(short = 'c', long, alias = "count", value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,

    /// Start behind this position
    #[arg(long, value_name = "POSITION")]
    after: Option<u64>,

    /// In a stream, start at first, last, an offset, a time such as 2027-01-04T09:30:00Z, or an age such as 2h
    #[arg(long, value_name = "START", conflicts_with_all = ["after", "dead_letters"])]
    from: Option<StartingPoint>,

    /// Only the messages that this JMS selector matches
    #[arg(short, long)]
    selector: Option<String>,

    /// Only the dead letters that wait for their target, which otherwise follow the messages
    #[arg(long)]
    dead_letters: bool,

    /// Show every field, and whole bodies
    #[arg(long)]
    full: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Peek {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.target.admin().await?;
        let queue = self.named.find(&admin, None).await?;
        let limit = self.limit as usize;
        let mut found = self.fetch(&admin, &queue, self.dead_letters, self.after, limit).await?;
        let room = limit - found.messages.len();
        let has_letters = !self.dead_letters && queue.live.dead_letters > 0;
        let mut more_letters = has_letters;
        if has_letters && found.next.is_none() && room > 0 {
            let letters = self.fetch(&admin, &queue, true, None, room).await?;
            found.messages.extend(letters.messages);
            more_letters = letters.next.is_some();
        }
        self.format.show(&found, || {
            match &found.messages[..] {
                [] => output::note(format!("There are no such messages in {}.", named::title(&queue))),
                messages if self.full => messages.iter().try_for_each(print_in_full)?,
                messages if queue.kind == QueueKind::Stream => stream_table(messages).print()?,
                messages => table(messages).print()?,
            }
            found.next.iter().for_each(|next| match self.from {
                Some(_) => output::note(format!("There may be more: go on with --from {}.", next + 1)),
                None => output::note(format!("There may be more: add --after {next}.")),
            });
            if more_letters {
                output::note(format!("Dead letters that wait: {}. Add --dead-letters.", queue.live.dead_letters));
            }
            Ok(())
        })
    }

    async fn fetch(
        &self,
        admin: &Admin,
        queue: &QueueView,
        dead_letters: bool,
        after: Option<u64>,
        limit: usize,
    ) -> anyhow::Result<MessagePage<View>> {
        let mut found = MessagePage { messages: Vec::new(), next: after };
        let (bar, body_bytes) = (progress::count("Found", None), self.full.then(|| MAX_MESSAGE_BYTES.to_string()));
        loop {
            let most = (limit - found.messages.len()).min(PEEK_PAGE_MESSAGES).to_string();
            let after = found.next.map(|position| position.to_string());
            let start = self.from.filter(|_| after.is_none()).map(|point| point.to_string());
            let query = [
                ("start", start.as_deref()),
                ("limit", Some(most.as_str())),
                ("after", after.as_deref()),
                ("selector", self.selector.as_deref()),
                ("bodyBytes", body_bytes.as_deref()),
                ("deadLetters", dead_letters.then_some("true")),
            ];
            let page: MessagePage<View> = admin.get(&with_query(&named::path(queue, "/messages"), &query)).await?;
            found.messages.extend(page.messages);
            found.next = page.next;
            bar.set_position(found.messages.len() as u64);
            if found.next.is_none() || found.messages.len() >= limit {
                return Ok(found);
            }
        }
    }
}

fn table(messages: &[Peeked<View>]) -> Table {
    let mut table = Table::new(&["POSITION", "STATE", "AGE", "FAILURES", "SUBJECT", "DIED", "PROPERTIES", "BODY"]);
    for Peeked { position, state, arrived_unix_ms, message, .. } in messages {
        table.row(&[
            position,
            &state_of(*state),
            &age(*arrived_unix_ms),
            &message.delivery_count,
            &preview(&plain(&message.subject)),
            &preview(&or_dash(message.deaths.first().map(death))),
            &preview(&pairs(&message.application_properties)),
            &body_preview(message),
        ]);
    }
    table
}

fn stream_table(messages: &[Peeked<View>]) -> Table {
    let mut table = Table::new(&["OFFSET", "ARRIVED", "SUBJECT", "PROPERTIES", "BODY"]);
    for Peeked { position, arrived_unix_ms, message, .. } in messages {
        let (subject, properties) = (plain(&message.subject), pairs(&message.application_properties));
        table.row(&[
            position,
            &time(*arrived_unix_ms),
            &preview(&subject),
            &preview(&properties),
            &body_preview(message),
        ]);
    }
    table
}

fn body_preview(message: &View) -> String {
    match message.body_encoding {
        BodyEncoding::Base64 | BodyEncoding::Amqp => "(binary)".to_owned(),
        _ => preview(&plain(&message.body)),
    }
}

fn print_in_full(peeked: &Peeked<View>) -> anyhow::Result<()> {
    let (message, mut facts) = (&peeked.message, Table::default());
    let is_kept = peeked.state == MessageState::Kept;
    match is_kept {
        true => facts.row(&[&"Offset:", &peeked.position]),
        false => facts.row(&[&"Position:", &format!("{}, {}", peeked.position, state_of(peeked.state))]),
    }
    let times = [("Arrived:", Some(peeked.arrived_unix_ms)), ("Due:", peeked.due_unix_ms)];
    for (name, unix_ms) in times.into_iter().chain([("Expires:", peeked.expires_unix_ms)]) {
        unix_ms.into_iter().for_each(|unix_ms| facts.row(&[&name, &time(unix_ms)]));
    }
    if !is_kept {
        facts.row(&[&"Failures:", &message.delivery_count]);
    }
    facts.row(&[&"Priority:", &message.priority]);
    facts.row(&[&"Size:", &format!("{} bytes{}", message.size, if message.truncated { ", cut short" } else { "" })]);
    let sections = [
        ("Field:", &message.properties),
        ("Property:", &message.application_properties),
        ("Annotation:", &message.annotations),
        ("Footer:", &message.footer),
    ];
    for (section, entries) in sections {
        entries.iter().for_each(|(name, value)| facts.row(&[&section, &format!("{name}={value}")]));
    }
    for entry in &message.deaths {
        let last = or_dash(entry["last-time"].as_u64().map(time));
        facts.row(&[&"Died:", &format!("{}, count {}, last at {last}", death(entry), plain(&entry["count"]))]);
    }
    facts.row(&[&"Body:", &plain(&serde_json::to_value(message.body_encoding)?)]);
    facts.print()?;
    // Indented, so that no body can pose as the next message.
    let body = output::escape_lines(&plain(&message.body)).replace('\n', "\n    ");
    output::write(format!("    {body}\n\n").as_bytes())
}

fn state_of(state: MessageState) -> &'static str {
    match state {
        MessageState::Ready => "ready",
        MessageState::Unacknowledged => "unacked",
        MessageState::Delayed => "delayed",
        MessageState::DeadLetter => "dead",
        MessageState::Kept => "kept",
    }
}

fn death(entry: &Value) -> String {
    let given = ["condition", "description"].map(|key| entry[key].as_str().filter(|text| !text.is_empty()));
    let error: String = given.into_iter().flatten().map(|text| format!(": {text}")).collect();
    format!("{} in {}{error}", plain(&entry["reason"]), plain(&entry["queue"]))
}

fn pairs(entries: &Map<String, Value>) -> String {
    joined(entries.iter().map(|(name, value)| format!("{name}={}", plain(value))))
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn preview(text: &str) -> String {
    match text.char_indices().nth(PREVIEW_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
