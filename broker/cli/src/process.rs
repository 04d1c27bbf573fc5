//! What the process needs before and after its work: logs, limits, a runtime and an exit code.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use crate::logs::LogFormat;

/// Disk reads, password checks and costly filters share these.
const MAX_BLOCKING_THREADS: usize = 64;

/// Left alone, glibc learns from the first large message to keep freed blocks of that size, in each thread's own heap.
const ALLOCATOR_SETTINGS: (&str, &str) =
    ("GLIBC_TUNABLES", "glibc.malloc.mmap_threshold=4194304:glibc.malloc.trim_threshold=8388608");
const RESTARTED: &str = "MOORLINE_ALLOCATOR_TUNED";

pub fn run(logs: LogFormat, work: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    tune_allocator();
    logs.begin();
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
            logs.last_words(format_args!("{error:#}"), || eprintln!("moorline: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Without `unsafe`, the settings can only be given to a program as it starts. So this one starts again, as the same
/// process, unless the user has settings of their own. If it cannot, it goes on with the defaults.
fn tune_allocator() {
    let ((variable, settings), mut arguments) = (ALLOCATOR_SETTINGS, std::env::args_os());
    // glibc removes the settings from the environment of a privileged program, which would then start again for ever.
    let is_settled = [variable, RESTARTED].iter().any(|name| std::env::var_os(name).is_some());
    if let (true, Ok(program), Some(name)) =
        (cfg!(target_env = "gnu") && !is_settled, std::env::current_exe(), arguments.next())
    {
        let _ = Command::new(program).arg0(name).args(arguments).env(variable, settings).env(RESTARTED, "1").exec();
    }
}

/// A broken invariant stops the process, and recovery starts from the log. Only the XPath library's panics unwind.
fn abort_on_panic(logs: LogFormat) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !moorline_routing::panic_is_contained() {
            logs.last_words(panic, || report(panic));
            std::process::abort();
        }
    }));
}
