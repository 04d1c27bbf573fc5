//! `moorline backup`.

mod file;
mod restore;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Args;
use moorline_admin_client::{Method, whole_body, with_query};
use moorline_model::backup::{BACKUP_PATH, Contents, FrameKind, MAGIC, Reader};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

pub use self::restore::Restore;
use crate::admin::next_chunk;
use crate::limits::{LACKING_QUEUES_NAMED, REQUEST_TIMEOUT};
use crate::words::counted;
use crate::{Admin, Exit, Format, Target, output, progress};

const BINARY: &str = "application/octet-stream";

#[derive(Args)]
#[command(mut_arg("namespace", |flag| flag.help("Only this namespace [default: all, in Kubernetes too]")))]
pub struct Backup {
    /// Where to write it. An earlier backup is replaced only by a whole one, and any other file is left alone
    file: PathBuf,

    /// Leave the profiles' password verifiers out
    #[arg(long)]
    without_passwords: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        let name = self.file.display();
        if self.file.as_os_str() == "-" || self.file.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Exit::Usage.because(format!("{name} is not a regular file")));
        }
        if holds_something_else(&self.file).with_context(|| format!("cannot read {name}"))? {
            return Err(Exit::Usage.because(format!("{name} is there already, and is not a backup")));
        }
        if let Some(namespace) = self.target.namespace()
            && contents_of(&self.file).is_some_and(|earlier| earlier.namespace.as_deref() != Some(namespace))
        {
            let why =
                format!("{name} is a backup of other namespaces than {namespace}: name another file, or delete it");
            return Err(Exit::Usage.because(why));
        }
        let folder = self.file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // Only its owner can read it, and dropping it deletes it.
        let draft = tempfile::Builder::new().prefix(".moorline-backup-").suffix(".partial").tempfile_in(folder);
        let mut draft = draft.with_context(|| format!("cannot write to {}", folder.display()))?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let download = async { self.download(&self.target.admin().await?, draft.as_file_mut()).await };
        let contents = tokio::select! {
            contents = download => contents,
            _ = interrupt.recv() => Err(Exit::Interrupted.because("interrupted")),
            _ = terminate.recv() => Err(Exit::Interrupted.because("terminated")),
        };
        let contents = contents.with_context(|| format!("{name} was not written"))?;
        // The earlier backup may have the only copy of what this one lacks.
        let is_beside = !contents.lacks.is_empty() && self.file.metadata().is_ok_and(|earlier| earlier.len() > 0);
        let file = if is_beside { self.file.with_added_extension("incomplete") } else { self.file.clone() };
        let (name, synced) = (file.display(), draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&file)?)));
        synced.and_then(|_| File::open(folder)?.sync_all()).with_context(|| format!("cannot write {name}"))?;
        self.format.show(&contents, || output::line(format_args!("Wrote {name}: {}", summary(&contents))))?;
        check_complete(&contents.lacks).with_context(|| format!("{name} is incomplete"))
    }

    /// Checks each frame as it comes.
    async fn download(&self, admin: &Admin, file: &mut File) -> anyhow::Result<Contents> {
        let query =
            [("withoutPasswords", self.without_passwords.then_some("true")), ("namespace", self.target.namespace())];
        let path = with_query(BACKUP_PATH, &query);
        let silent =
            |_| Exit::Unavailable.because(format!("{} has said nothing for {REQUEST_TIMEOUT:?}", admin.place()));
        let request = admin.request(Method::GET, &path, BINARY, whole_body(Vec::new()));
        let mut answer = timeout(REQUEST_TIMEOUT, request).await.map_err(silent)??;
        let (mut reader, mut begun) = (Reader::default(), None::<(Contents, progress::ProgressBar)>);
        while let Some(chunk) = timeout(REQUEST_TIMEOUT, next_chunk(&mut answer)).await.map_err(silent)?? {
            file.write_all(&chunk)?;
            reader.push(&chunk);
            while let Some(frame) = reader.next_frame().map_err(|why| Exit::Unavailable.because(why))? {
                match (frame.kind, &begun) {
                    (FrameKind::Contents, _) => {
                        let contents: Contents = serde_json::from_slice(&frame.payload)?;
                        let bar = progress::bytes("backing up", Some(contents.bytes));
                        begun = Some((contents, bar));
                    }
                    (FrameKind::Messages, Some((contents, bar))) => {
                        bar.set_position(contents.bytes.min(bar.position() + frame.payload.len() as u64));
                    }
                    _ => {}
                }
            }
        }
        reader.finish().map_err(|why| Exit::Unavailable.because(why))?;
        begun.map(|(contents, _)| contents).ok_or_else(|| anyhow!("the broker sent nothing"))
    }
}

/// An empty file, as `mktemp` leaves, may be replaced.
fn holds_something_else(path: &Path) -> io::Result<bool> {
    let mut opening = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        file => file?.take(MAGIC.len() as u64).read_to_end(&mut opening).map(|_| !MAGIC.starts_with(&opening)),
    }
}

/// `None` unless the file begins as a backup does.
fn contents_of(path: &Path) -> Option<Contents> {
    let (mut file, mut reader) = (BufReader::new(File::open(path).ok()?), Reader::default());
    loop {
        let chunk = file.fill_buf().ok().filter(|chunk| !chunk.is_empty())?;
        reader.push(chunk);
        file.consume(file.buffer().len());
        if let Some(frame) = reader.next_frame().ok()? {
            return serde_json::from_slice(&frame.payload).ok();
        }
    }
}

fn summary(Contents { resources, queues, messages, dead_letters, bytes, namespace, .. }: &Contents) -> String {
    let (size, letters) = (indicatif::HumanBytes(*bytes), counted(*dead_letters, "waiting dead letter"));
    let scope = namespace.as_ref().map(|namespace| format!(", of the namespace {namespace} alone")).unwrap_or_default();
    format!("{}, {} and {letters} ({size}){scope}", topology(*resources, *queues), counted(*messages, "message"))
}

/// Fails with the queues whose messages a backup lacks, if there are any.
fn check_complete(lacks: &[String]) -> anyhow::Result<()> {
    if lacks.is_empty() {
        return Ok(());
    }
    let (named, others) = lacks.split_at(lacks.len().min(LACKING_QUEUES_NAMED));
    let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let why = format!("the backup lacks the messages of queues that had no leader: {}{others}", named.join(", "));
    Err(Exit::Incomplete.because(why))
}

fn topology(resources: u64, queues: u64) -> String {
    let kinds = if queues == 1 { "queue or subscription" } else { "queues and subscriptions" };
    format!("{}, {queues} {kinds}", counted(resources, "resource"))
}
