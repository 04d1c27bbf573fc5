//! The broker's log, for people or for a collector.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::EnvFilter;

/// openraft narrates every election, and repeats the errors that we report ourselves.
const DEFAULT_FILTER: &str = "info,openraft=off";

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

impl LogFormat {
    pub fn begin(self) {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
        match self {
            Self::Text => log.with_env_filter(filter).with_ansi(std::io::stderr().is_terminal()).init(),
            Self::Json => {
                let fatal = format!("{}={}", module_path!(), Level::ERROR).parse().expect("it is a directive");
                log.json().flatten_event(true).with_env_filter(filter.add_directive(fatal)).init();
            }
        }
    }

    /// The one line on standard output, for scripts that start a broker on free ports. A collector reads it too.
    pub fn announce(self, line: impl Display) {
        match self {
            // A broker whose output no one reads still serves.
            Self::Text => drop(writeln!(std::io::stdout(), "{line}")),
            Self::Json => {
                let output = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
                tracing::subscriber::with_default(output.log_internal_errors(false).finish(), || {
                    tracing::info!("{line}")
                });
            }
        }
    }

    /// Says why the process ends, whatever `RUST_LOG` lets through.
    pub fn last_words(self, cause: impl Display, as_text: impl FnOnce()) {
        match self {
            Self::Text => as_text(),
            Self::Json => tracing::error!(fatal = true, "{cause}"),
        }
    }
}
