//! Keeps the bytes that recovery cuts from the end of the log. They are nearly always a write that was never confirmed,
//! but damage to the very last write looks the same.

use super::Folder;
use crate::error::{LogError, Result};
use crate::format::SegmentId;
use crate::limits::{TORN_BYTES, TORN_FILES};

const PREFIX: &str = "torn.";

impl Folder {
    /// Copies what follows `offset` to a file of its own, and returns that file's name.
    pub fn keep_torn(&self, segment: SegmentId, offset: u32) -> Result<String> {
        let number_of = |name: &str| name.strip_prefix(PREFIX)?.split_once('.')?.0.parse::<u64>().ok();
        let mut earlier: Vec<_> = self.list()?.into_iter().filter_map(|name| Some((number_of(&name)?, name))).collect();
        earlier.sort_unstable();
        let number = earlier.last().map_or(1, |(last, _)| last.saturating_add(1));
        for (_, name) in earlier.iter().rev().skip(TORN_FILES - 1) {
            self.disk()?.remove(name).map_err(|cause| LogError::io("delete", self.path.join(name), cause))?;
        }
        let file = self.segment(segment)?;
        let bytes = file.read(offset, (file.size()? - u64::from(offset)).min(TORN_BYTES) as usize)?;
        let name = format!("{PREFIX}{number}.segment-{segment}.offset-{offset}");
        self.create_file(&name, &bytes)?;
        self.sync().map(|()| name)
    }
}
