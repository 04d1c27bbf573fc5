//! A sequence of runs in order of offset, which grows at its back and shrinks at its front.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::packed::{Table, write_table};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::limits::BLOCK_RUNS;
use crate::run::{Row, Run};

/// A clone shares the blocks, so a snapshot copies next to nothing. No block is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runs {
    blocks: VecDeque<Arc<VecDeque<Run>>>,
    len: usize,
}

impl Runs {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn front(&self) -> Option<&Run> {
        self.blocks.front()?.front()
    }

    pub fn back(&self) -> Option<&Run> {
        self.blocks.back()?.back()
    }

    pub fn back_mut(&mut self) -> Option<&mut Run> {
        Arc::make_mut(self.blocks.back_mut()?).back_mut()
    }

    pub fn push_back(&mut self, run: Run) {
        match self.blocks.back_mut().filter(|block| block.len() < BLOCK_RUNS) {
            Some(block) => Arc::make_mut(block).push_back(run),
            None => self.blocks.push_back(Arc::new([run].into())),
        }
        self.len += 1;
    }

    pub fn pop_front_if(&mut self, goes: impl FnOnce(&Run) -> bool) -> Option<Run> {
        self.front().filter(|run| goes(run))?;
        let run = Arc::make_mut(self.blocks.front_mut()?).pop_front();
        self.blocks.pop_front_if(|block| block.is_empty());
        self.len -= 1;
        run
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.blocks.iter().flat_map(|block| block.iter())
    }

    /// The runs that follow those for which `is_before` holds, found by binary search.
    pub fn after(&self, is_before: impl Fn(&Run) -> bool + Copy) -> impl Iterator<Item = &Run> {
        let first_block = self.blocks.partition_point(|block| block.back().is_some_and(is_before));
        self.blocks.range(first_block..).flat_map(move |block| block.range(block.partition_point(is_before)..))
    }
}

impl FromIterator<Run> for Runs {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut all = Self::default();
        runs.into_iter().for_each(|run| all.push_back(run));
        all
    }
}

impl PartialEq for Runs {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// Stored as one packed table for each block.
impl Serialize for Runs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut packed = Vec::new();
        for block in &self.blocks {
            write_table(&Vec::from_iter(block.iter().map(|&run| Row::from(run))), &mut packed);
        }
        serializer.serialize_bytes(&packed)
    }
}

impl<'de> Deserialize<'de> for Runs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let packed = Bytes::deserialize(deserializer)?;
        let (mut rest, mut runs) = (&packed[..], Self::default());
        while !rest.is_empty() {
            let table = Table::read(&mut rest).ok_or_else(|| D::Error::custom("a stream's index is malformed"))?;
            table.rows().for_each(|row: Row| runs.push_back(row.into()));
        }
        Ok(runs)
    }
}
