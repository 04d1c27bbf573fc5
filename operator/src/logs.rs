//! The operator's log, for people or for a collector.

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

impl LogFormat {
    pub fn begin(self) {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false);
        match self {
            Self::Text => log.with_env_filter(filter).init(),
            Self::Json => {
                let fatal = format!("{}={}", module_path!(), Level::ERROR).parse().expect("it is a directive");
                log.json().flatten_event(true).with_target(false).with_env_filter(filter.add_directive(fatal)).init();
                std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            }
        }
    }

    /// Says why the process ends, whatever `RUST_LOG` lets through.
    pub fn last_words(self, error: &anyhow::Error) {
        match self {
            Self::Text => eprintln!("Error: {error:?}"),
            Self::Json => tracing::error!(fatal = true, "{error:#}"),
        }
    }
}
