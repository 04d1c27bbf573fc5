//! Progress bars. They are drawn on standard error, only if that is a terminal, and go when they are dropped.

pub use indicatif::ProgressBar;
use indicatif::{ProgressFinish, ProgressStyle};

use crate::limits::PROGRESS_TICK;

/// Counts things, such as messages.
pub fn count(doing: &'static str, total: Option<u64>) -> ProgressBar {
    bar(doing, total, "{human_pos}", "{human_len}")
}

pub fn bytes(doing: &'static str, total: Option<u64>) -> ProgressBar {
    bar(doing, total, "{bytes}", "{total_bytes}")
}

fn bar(doing: &'static str, total: Option<u64>, done: &str, all: &str) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), format!("{{msg}} {{wide_bar}} {done}/{all}, {{eta}} left")),
        None => (ProgressBar::no_length(), format!("{{spinner}} {{msg}} {done}")),
    };
    let style = ProgressStyle::with_template(&template).expect("the templates are fixed");
    let bar = bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(PROGRESS_TICK);
    }
    bar
}
