//! Counts the work of an evaluation, so that no message and no filter can make it run on.

/// Comparing or searching this many bytes takes about as long as one other step.
const BYTES_PER_STEP: usize = 8;

pub(crate) struct Budget {
    steps_left: u64,
}

/// The evaluation stopped without an answer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Spent;

impl Budget {
    pub(crate) fn new(steps: u64) -> Self {
        Self { steps_left: steps }
    }

    /// A refusal takes nothing, so one dear filter leaves the budget to the cheap ones after it.
    #[inline]
    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), Spent> {
        self.steps_left = self.steps_left.checked_sub(steps as u64).ok_or(Spent)?;
        Ok(())
    }

    #[inline]
    pub(crate) fn spend_on_bytes(&mut self, bytes: usize) -> Result<(), Spent> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }
}
