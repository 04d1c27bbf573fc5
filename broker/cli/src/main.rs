//! The `moorline` command.

mod arguments;
mod manifests;
mod process;
mod serve;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let arguments::Command::Serve(options) = arguments::Arguments::parse().command;
    process::run(serve::serve(options))
}
