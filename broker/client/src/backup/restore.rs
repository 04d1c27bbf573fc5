//! `moorline restore`.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use bytes::Bytes;
use clap::Args;
use moorline_model::backup::{FrameKind, RESTORE_PATH, Restored, VERSION};
use tokio::time::{sleep, timeout};

use super::file::BackupFile;
use super::{BINARY, summary, topology, whole_broker};
use crate::admin::{Method, whole_body, with_query};
use crate::limits::{REQUEST_TIMEOUT, RESTORE_RETRY, RESTORE_RETRY_FOR};
use crate::words::counted;
use crate::{Admin, Exit, Format, Target, output};

#[derive(Args)]
pub struct Restore {
    /// A file that `moorline backup` wrote
    file: PathBuf,

    /// Only check the file and say what it has. No broker is needed
    #[arg(long)]
    check: bool,

    /// Also add the messages that an earlier restore has added. Running this twice adds them twice
    #[arg(long, conflicts_with = "check")]
    again: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

struct Upload {
    admin: Admin,
    source: String,
    total: Restored,
    /// The broker has answered once, so it is worth waiting for.
    begun: bool,
}

impl Restore {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut file = BackupFile::open(&self.file)?;
        let contents = file.check().context("nothing was changed")?;
        if self.check {
            let text = || output::line(format_args!("{} is whole: {}", self.file.display(), summary(&contents)));
            return self.format.show(&contents, text);
        }
        let source = if self.again { format!("{:016x}", RandomState::new().hash_one(())) } else { contents.source };
        let mut upload =
            Upload { admin: whole_broker(&self.target).await?, source, total: Restored::default(), begun: false };
        if let Err(error) = upload.send_all(&mut file).await {
            let advice = if self.again {
                "With --again, another run adds them once more"
            } else {
                "Run it again to go on; no message is added twice"
            };
            let context = format!("the restore stopped after {} messages. {advice}", upload.total.messages);
            return Err(if upload.begun { error.context(context) } else { error });
        }
        let total = upload.total;
        self.format.show(&total, || print(&total))?;
        match total.refused.is_empty() {
            true => Ok(()),
            false => {
                Err(Exit::Incomplete.because("a part of the backup was refused. Make way for it, and restore again"))
            }
        }
    }
}

impl Upload {
    async fn send_all(&mut self, file: &mut BackupFile) -> anyhow::Result<()> {
        let (mut frames, mut put_off) = (file.frames("restoring")?, Vec::new());
        while let Some(frame) = frames.next_frame()? {
            if !matches!(frame.kind, FrameKind::Contents | FrameKind::End) && !self.send(&frame.payload, true).await? {
                put_off.push(frame.payload);
            }
        }
        for payload in put_off {
            self.send(&payload, false).await?;
        }
        Ok(())
    }

    /// False if the broker has put it off. A repeat does no harm, so an election or a restart is waited out.
    async fn send(&mut self, payload: &Bytes, stay_open: bool) -> anyhow::Result<bool> {
        let since = Instant::now();
        let more = loop {
            match self.post(payload, stay_open).await {
                Err(error)
                    if self.begun && Exit::of(&error) == Exit::Unavailable && since.elapsed() < RESTORE_RETRY_FOR =>
                {
                    sleep(RESTORE_RETRY).await;
                }
                answer => break answer?,
            }
        };
        self.begun = true;
        let total = &mut self.total;
        total.resources += more.resources;
        total.queues += more.queues;
        total.messages += more.messages;
        total.already_there += more.already_there;
        total.refused_messages += more.refused_messages;
        total.kept.extend(more.kept);
        total.refused.extend(more.refused);
        total.refused.dedup();
        Ok(!more.put_off)
    }

    async fn post(&self, payload: &Bytes, stay_open: bool) -> anyhow::Result<Restored> {
        let (admin, version) = (&self.admin, VERSION.to_string());
        let query =
            [("version", Some(&*version)), ("source", Some(&*self.source)), ("stayOpen", stay_open.then_some("true"))];
        let path = with_query(RESTORE_PATH, &query);
        let exchange =
            async { admin.read(admin.request(Method::POST, &path, BINARY, whole_body(payload.clone())).await?).await };
        let silent =
            |_| Exit::Unavailable.because(format!("{} has said nothing for {REQUEST_TIMEOUT:?}", admin.place()));
        timeout(REQUEST_TIMEOUT, exchange).await.map_err(silent)?
    }
}

fn print(total: &Restored) -> anyhow::Result<()> {
    let Restored { resources, queues, messages, already_there, refused_messages, .. } = total;
    output::line(format_args!("Restored {}, and {}", topology(*resources, *queues), counted(*messages, "message")))?;
    if *already_there > 0 {
        output::line(format_args!(
            "Not added, as they were still in their queues or had been restored before: {already_there}"
        ))?;
    }
    total.kept.iter().try_for_each(|remark| output::line(format_args!("Left as it is: {remark}")))?;
    total.refused.iter().try_for_each(|remark| output::line(format_args!("Refused: {remark}")))?;
    if *refused_messages > 0 {
        output::line(format_args!("{refused_messages} messages were refused"))?;
    }
    Ok(())
}
