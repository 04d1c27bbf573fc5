//! The log of the broker or the operator, as text for people or as JSON for a collector.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use clap::ValueEnum;
use moorline_model::audit::AUDIT_TARGET;
use tracing::Level;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

impl LogFormat {
    /// `default_filter` applies unless `RUST_LOG` is set. With `names_modules`, text lines say where they come from.
    pub fn init(self, default_filter: &str, names_modules: bool) {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default_filter));
        let filter =
            filter.add_directive(format!("{AUDIT_TARGET}={}", Level::INFO).parse().expect("it is a directive"));
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
        match self {
            Self::Text => {
                log.with_target(names_modules).with_env_filter(filter).with_ansi(std::io::stderr().is_terminal()).init()
            }
            Self::Json => {
                let fatal = format!("{}={}", module_path!(), Level::ERROR).parse().expect("it is a directive");
                log.json().flatten_event(true).with_target(false).with_env_filter(filter.add_directive(fatal)).init();
            }
        }
    }

    /// Writes a line to standard output, for scripts that start a broker on free ports. A collector reads it too.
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
    pub fn report_fatal(self, cause: impl Display, as_text: impl FnOnce()) {
        match self {
            Self::Text => as_text(),
            Self::Json => tracing::error!(fatal = true, "{cause}"),
        }
    }
}
