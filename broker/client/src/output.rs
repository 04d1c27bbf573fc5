//! Standard output and error. Whatever passes through here but [`write`] cannot steer a terminal.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, IsTerminal, Write};

use clap::{Args, ValueEnum};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::{Exit, stdout};

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Text for people, or JSON for scripts
    #[arg(short, long, value_name = "FORMAT", default_value = "text", global = true)]
    output: Style,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Style {
    #[value(alias = "table")]
    Text,
    Json,
}

impl Format {
    pub fn is_json(self) -> bool {
        self.output == Style::Json
    }

    /// Prints `value` as JSON if that was asked for, and otherwise lets `text` print.
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        if self.is_json() { json(value) } else { text() }
    }
}

/// Aligned columns of escaped text.
#[derive(Default)]
pub struct Table(String);

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self(headings.join("\t") + "\n")
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        let cells: Vec<_> = cells.iter().map(|cell| escape(&cell.to_string()).into_owned()).collect();
        self.0.extend([&cells.join("\t"), "\n"]);
    }

    pub fn print(self) -> anyhow::Result<()> {
        let mut aligned = TabWriter::new(Vec::new());
        aligned.write_all(self.0.as_bytes())?;
        write(&aligned.into_inner().map_err(|error| anyhow::anyhow!("{error}"))?)
    }
}

/// Writes bytes as they are, with no buffer.
pub fn write(bytes: &[u8]) -> anyhow::Result<()> {
    stdout::write_all(bytes).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Exit::ClosedPipe.because("standard output is closed"),
        _ => Exit::Failed.because(format!("cannot write to standard output: {error}")),
    })
}

/// One line of text.
pub fn line(text: impl Display) -> anyhow::Result<()> {
    write(format!("{}\n", escape(&text.to_string())).as_bytes())
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    write((escape_json(&serde_json::to_string_pretty(value)?) + "\n").as_bytes())
}

/// A remark on standard error. Its later lines are indented, so that no name in it can pose as another remark.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_lines(&text.to_string()).replace('\n', "\n  "));
}

/// Asks at the terminal, unless `--yes` has answered already.
pub fn confirm(question: impl Display, yes: bool) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Exit::Usage.because(format!("{question} There is no terminal to ask at, so add --yes")));
    }
    write!(io::stderr(), "{} [y/N] ", escape(&question.to_string()))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Exit::Failed.because("nothing was changed")),
    }
}

/// Spells out what could move the cursor, reorder text or hide in it.
pub fn escape(text: &str) -> Cow<'_, str> {
    escape_but(text, &[])
}

/// The same, but line feeds and tabs stay.
pub fn escape_lines(text: &str) -> Cow<'_, str> {
    escape_but(text, &['\n', '\t'])
}

/// The same JSON value, in text that is safe on a terminal.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        // Only layout is left below a space: in strings, the encoder has escaped those.
        if character > ' ' && is_unsafe(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn escape_but<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let needs_escape = |character| is_unsafe(character) && !kept.contains(&character);
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) { escaped.extend(character.escape_default()) } else { escaped.push(character) }
    }
    escaped.into()
}

fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{206f}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}\u{2066}é";

    #[test]
    fn control_and_bidirectional_characters_are_spelt_out() {
        assert_eq!(escape(HOSTILE), r"a\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}\u{2066}é");
        assert_eq!(escape_lines("a\tb\r\n"), "a\tb\\r\n");
    }

    #[test]
    fn escaped_json_is_the_same_value() {
        let escaped = escape_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!escaped.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), HOSTILE);
    }
}
