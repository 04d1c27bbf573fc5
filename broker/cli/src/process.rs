//! What the process needs before and after its work: an allocator, logs, limits, a runtime and an exit code.

use std::process::ExitCode;

use moorline_admin_client::logs::LogFormat;

/// openraft narrates every election, and repeats the errors that we report ourselves.
const DEFAULT_LOG_FILTER: &str = "info,openraft=off";

/// Disk reads, password checks and costly filters share these.
const MAX_BLOCKING_THREADS: usize = 64;

/// glibc keeps freed blocks in each thread's own heap, so its memory grows with the cores. The options that bound
/// jemalloc's are in `allocator.c`.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

pub fn run(logs: LogFormat, work: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    logs.init(DEFAULT_LOG_FILTER, false);
    abort_on_panic(logs);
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
            logs.report_fatal(format_args!("{error:#}"), || eprintln!("moorline: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// A broken invariant stops the process, and recovery starts from the log. Only the XPath library's panics unwind.
fn abort_on_panic(logs: LogFormat) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !moorline_routing::panic_is_contained() {
            logs.report_fatal(panic, || report(panic));
            std::process::abort();
        }
    }));
}
