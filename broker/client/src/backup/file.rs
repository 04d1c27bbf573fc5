//! Reads a backup's file, a checked frame at a time.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek};
use std::path::Path;

use anyhow::{Context, anyhow};
use moorline_model::backup::{Contents, Frame, FrameKind, Reader};

use crate::Exit;
use crate::limits::BACKUP_READ_BYTES;
use crate::progress::{self, ProgressBar};

/// It stays open between passes, so that what is restored is what was checked.
pub(super) struct BackupFile {
    name: String,
    file: File,
    bytes: u64,
}

pub(super) struct Frames<'a> {
    backup: &'a mut BackupFile,
    reader: Reader,
    buffer: Vec<u8>,
    bar: ProgressBar,
}

impl BackupFile {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let found = path.metadata().map_err(|error| {
            let exit = if error.kind() == ErrorKind::NotFound { Exit::NotFound } else { Exit::Failed };
            exit.because(format!("cannot read {name}: {error}"))
        })?;
        if !found.is_file() {
            return Err(Exit::Usage.because(format!("{name} is not a regular file, and a backup has to be read twice")));
        }
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, file, bytes: found.len() })
    }

    /// Reads all of it.
    pub fn check(&mut self) -> anyhow::Result<Contents> {
        let (mut frames, mut contents) = (self.frames("checking")?, None);
        while let Some(frame) = frames.next_frame()? {
            if frame.kind == FrameKind::Contents {
                contents = Some(serde_json::from_slice(&frame.payload).context("its list of contents is malformed")?);
            }
        }
        contents.ok_or_else(|| anyhow!("it has no list of contents"))
    }

    pub fn frames(&mut self, doing: &'static str) -> anyhow::Result<Frames<'_>> {
        self.file.rewind()?;
        let bar = progress::bytes(doing, Some(self.bytes));
        Ok(Frames { backup: self, reader: Reader::default(), buffer: vec![0; BACKUP_READ_BYTES], bar })
    }
}

impl Frames<'_> {
    pub fn next_frame(&mut self) -> anyhow::Result<Option<Frame>> {
        let BackupFile { name, file, .. } = &mut *self.backup;
        let unusable = |why| anyhow!("{name} cannot be restored: {why}");
        loop {
            if let Some(frame) = self.reader.next_frame().map_err(unusable)? {
                return Ok(Some(frame));
            }
            match file.read(&mut self.buffer).with_context(|| format!("cannot read {name}"))? {
                0 => return self.reader.finish().map(|()| None).map_err(unusable),
                length => {
                    self.reader.push(&self.buffer[..length]);
                    self.bar.inc(length as u64);
                }
            }
        }
    }
}
