//! The `moorline` command.

mod arguments;
mod cgroup;
mod manifests;
mod process;
mod repair;
mod serve;
mod stillness;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Command};

fn main() -> ExitCode {
    match Arguments::parse_from(moorline_client::with_command_first(std::env::args_os().collect())).command {
        Command::Serve(options) => process::run(options.log_format, serve::serve(*options)),
        Command::Client(command) => moorline_client::run(command.run()),
        Command::Inspect(command) => moorline_client::run(async { command.run() }),
        Command::Repair(command) => moorline_client::run(async { command.run() }),
        Command::Completions { shell } => moorline_client::run(async {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "moorline", &mut script);
            moorline_client::output::write(&script)
        }),
    }
}
