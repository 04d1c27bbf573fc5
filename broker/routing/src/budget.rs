//! Counts the work of an evaluation in steps, so that no message and no filter can make it take unbounded time.

/// Comparing or searching this many bytes takes about as long as one other step.
const BYTES_PER_STEP: usize = 8;

pub(crate) struct Budget {
    steps_left: u64,
}

/// The budget ran out before the evaluation had an answer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct OutOfSteps;

impl Budget {
    pub(crate) fn new(steps: u64) -> Self {
        Self { steps_left: steps }
    }

    /// A refusal spends nothing, so one expensive filter leaves the budget to the cheap ones after it.
    #[inline]
    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), OutOfSteps> {
        self.steps_left = self.steps_left.checked_sub(steps as u64).ok_or(OutOfSteps)?;
        Ok(())
    }

    #[inline]
    pub(crate) fn spend_on_bytes(&mut self, bytes: usize) -> Result<(), OutOfSteps> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }
}
