//! Spares: the files of released segments, which later segments are written over.
//!
//! Blocks that a file already has cost less to write and to sync, and a disk that discards freed blocks stalls while it
//! does.

use std::io::IoSlice;

use super::{File, Folder, segment_name};
use crate::error::{LogError, Result};
use crate::format::SegmentId;
use crate::format::batch::{END_MARK, segment_header};
use crate::index::Segment;
use crate::limits::SHRINK_STEP_BYTES;

fn spare_name(id: SegmentId) -> String {
    format!("{id:010}.spare")
}

fn spare_id(name: &str) -> Option<SegmentId> {
    name.split_once('.')?.0.parse().ok().filter(|&id| spare_name(id) == name)
}

impl Folder {
    /// The new name is synced, so that what happens to the file next can never pass for damage to a segment.
    pub fn make_spare(&self, id: SegmentId) -> Result<()> {
        if self.find(&segment_name(id))?.is_some() {
            self.rename(&segment_name(id), &spare_name(id))?;
        }
        self.forget(id);
        self.sync()
    }

    /// As [`Folder::create_segment`]. What the spare held stays behind the end mark.
    pub fn reuse_spare(&self, spare: SegmentId, segment: Segment) -> Result<File> {
        let Some(file) = self.find(&spare_name(spare))? else { return self.create_segment(segment) };
        let header = segment_header(segment.id, segment.salt);
        file.write(0, &mut [IoSlice::new(&header), IoSlice::new(&END_MARK)])?;
        file.sync()?;
        self.rename(&spare_name(spare), &segment_name(segment.id))?;
        self.sync()?;
        self.open_file(&segment_name(segment.id))
    }

    /// Frees its blocks a few at a time, so that the writer's syncs get in between.
    pub fn remove_spare(&self, id: SegmentId) -> Result<()> {
        let name = spare_name(id);
        let Some(file) = self.find(&name)? else { return Ok(()) };
        let size = u32::try_from(file.size()?).unwrap_or(0);
        (0..size).step_by(SHRINK_STEP_BYTES).rev().try_for_each(|shorter| file.truncate(shorter))?;
        self.disk()?.remove(&name).map_err(|cause| LogError::io("delete", self.path.join(name), cause))
    }

    pub fn remove_all_spares(&self) -> Result<()> {
        self.list()?.iter().filter_map(|name| spare_id(name)).try_for_each(|id| self.remove_spare(id))
    }

    /// These files hold nothing that is needed, so it is no damage if someone has deleted one.
    fn find(&self, name: &str) -> Result<Option<File>> {
        match self.open_file(name) {
            Err(LogError::Missing { .. }) => Ok(None),
            opened => opened.map(Some),
        }
    }
}
