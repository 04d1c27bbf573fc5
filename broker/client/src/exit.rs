//! How a command ends.

use std::fmt::Display;
use std::process::ExitCode;

use crate::output;

pub const EXIT_CODES: &str = "\
Exit codes:
  0 done          1 failed         2 bad arguments   3 not found
  4 unreachable   5 not allowed    6 refused         7 done only in part";

/// Any other error exits with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The reader of standard output has all that it wants.
    ClosedPipe = 0,
    Failed = 1,
    Usage = 2,
    NotFound = 3,
    /// The broker is out of reach or has no majority, so trying again may work.
    Unavailable = 4,
    Denied = 5,
    /// The broker understood, and said no.
    Refused = 6,
    Incomplete = 7,
    Interrupted = 130,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ExitError {
    exit: Exit,
    message: String,
}

impl Exit {
    /// An error that ends the process with this code, whatever context is added to it.
    pub fn because(self, message: impl Display) -> anyhow::Error {
        ExitError { exit: self, message: format!("{message:#}") }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.chain().find_map(|cause| cause.downcast_ref::<ExitError>()).map_or(Self::Failed, |error| error.exit)
    }
}

/// Runs `work` on this thread, where it may block on standard input and output while another keeps connections alive.
pub fn run(work: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(work);
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let exit = Exit::of(&error);
    if exit != Exit::ClosedPipe {
        output::note(format_args!("moorline: {error:#}"));
    }
    ExitCode::from(exit as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_an_errors_code() {
        assert_eq!(Exit::of(&Exit::Denied.because("no").context("while asking")), Exit::Denied);
        assert_eq!(Exit::of(&anyhow::anyhow!("anything else")), Exit::Failed);
    }
}
