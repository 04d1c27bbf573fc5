//! `moorline rewind` and `moorline delete reader`.

use clap::Args;
use moorline_admin_client::with_query;
use moorline_model::ReaderName;
use moorline_model::admin::{self, QueueKind, QueueView, ReaderView, Rewound, StartingPoint};
use serde_json::json;

use crate::named::{self, Named};
use crate::words::{joined, messages};
use crate::{Admin, Exit, Format, Target, output};

#[derive(Args)]
pub struct Rewind {
    /// The stream's address
    stream: String,

    /// The named reader to move. If a link has it, that goes on from the new position
    #[arg(long, value_name = "NAME")]
    reader: String,

    /// The client ID that the reader belongs to, if it has one
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,

    /// first, last, next, an offset, a time such as 2027-01-04T09:30:00Z, or an age such as 2h
    #[arg(long, value_name = "START")]
    to: StartingPoint,

    /// Create the reader if the stream has none of that name
    #[arg(long)]
    create: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub(super) struct DeleteReader {
    name: String,

    /// The address of its stream
    #[arg(long, value_name = "ADDRESS")]
    stream: String,

    /// The client ID that it belongs to, if it has one
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
}

impl Rewind {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.target.admin().await?;
        let (stream, name) =
            (find_stream(&admin, &self.stream).await?, ReaderName { name: self.reader, client_id: self.client_id });
        if !self.create {
            find_reader(&stream, &name, ". To start a new one there, add --create")?;
        }
        let ReaderName { name, client_id } = name;
        let asked = admin::Rewind { name, client_id, to: self.to, create: self.create };
        let rewound: Rewound = admin.post(&named::path(&stream, "/rewind"), &asked).await?;
        self.format.show(&rewound, || {
            let (ReaderView { name, position, lag, .. }, title) = (&rewound.reader, named::title(&stream));
            let done = match rewound.previous_position {
                Some(previous) => format!("Moved the reader {name} of {title} from offset {previous} to {position}"),
                None => format!("Created the reader {name} of {title} at offset {position}"),
            };
            output::line(format!("{done}. It has {} to read.", messages(*lag)))
        })
    }
}

impl DeleteReader {
    pub(super) async fn run(&self, admin: &Admin, format: Format, yes: bool) -> anyhow::Result<()> {
        let stream = find_stream(admin, &self.stream).await?;
        let name = ReaderName { name: self.name.clone(), client_id: self.client_id.clone() };
        let reader = find_reader(&stream, &name, "")?;
        let place = reader.map(|reader| format!(", at offset {}", reader.position)).unwrap_or_default();
        let title = format!("the reader {name} of {}{place}", named::title(&stream));
        output::confirm(format!("Delete {title}, on {}?", admin.place()), yes)?;
        let query = [("name", Some(name.name.as_str())), ("clientId", name.client_id.as_deref())];
        admin.delete::<()>(&with_query(&named::path(&stream, "/readers"), &query)).await?;
        format.show(&json!({"deleted": reader}), || output::line(format!("Deleted {title}.")))
    }
}

/// With its readers.
async fn find_stream(admin: &Admin, address: &str) -> anyhow::Result<QueueView> {
    let listed = Named::called(address).find(admin, Some(QueueKind::Stream)).await?;
    admin.get(&named::path(&listed, "")).await
}

/// The broker would refuse a wrong name too, but it does not know the flags that put it right. `None` if the stream had
/// no leader to ask.
fn find_reader<'a>(stream: &'a QueueView, name: &ReaderName, remedy: &str) -> anyhow::Result<Option<&'a ReaderView>> {
    let Some(readers) = stream.stream.as_ref().and_then(|stream| stream.readers.as_ref()) else { return Ok(None) };
    if let Some(reader) = readers.iter().find(|reader| reader.name == *name) {
        return Ok(Some(reader));
    }
    let namesakes = Vec::from_iter(readers.iter().map(|reader| &reader.name).filter(|other| other.name == name.name));
    let remedy = match namesakes.is_empty() {
        true => format!(". `describe stream` lists its readers{remedy}"),
        false => format!(". Mind --client-id, since it does have {}", joined(namesakes)),
    };
    Err(Exit::NotFound.because(format!("{} has no reader {name}{remedy}", named::title(stream))))
}
