//! What the process needs before and after its work: logs, limits, a runtime and an exit code.

use std::io::IsTerminal;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

/// openraft narrates every election, and repeats the errors that we report ourselves.
const DEFAULT_LOG_FILTER: &str = "info,openraft=off";

/// Disk reads, password checks and costly filters share these.
const MAX_BLOCKING_THREADS: usize = 64;

pub fn run(work: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_LOG_FILTER));
    let colour = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .init();
    abort_on_panic();
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(MAX_BLOCKING_THREADS).enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(work);
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("moorline: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A broken invariant stops the process, and recovery starts from the log. Only the XPath library's panics unwind.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !moorline_routing::panic_is_contained() {
            report(panic);
            std::process::abort();
        }
    }));
}
