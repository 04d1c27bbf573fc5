//! Bodies, from files and standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Context;
use moorline_model::{MAX_MESSAGE_BYTES, text};

use crate::Exit;

pub(super) type Bodies = Box<dyn Iterator<Item = anyhow::Result<Vec<u8>>> + Send>;

/// `-` is standard input.
pub(crate) fn read_whole(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    open(path)?.take(MAX_MESSAGE_BYTES + 1).read_to_end(&mut body).with_context(|| unreadable(path))?;
    fitting(body)
}

/// Each line without its ending, as it comes.
pub(super) fn read_lines(path: &Path) -> anyhow::Result<Bodies> {
    let (mut reader, path) = (BufReader::new(text::reader(open(path)?)), path.to_owned());
    Ok(Box::new(std::iter::from_fn(move || {
        let mut line = Vec::new();
        match (&mut reader).take(MAX_MESSAGE_BYTES + 1).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(_) => {
                if line.pop_if(|last| *last == b'\n').is_some() {
                    line.pop_if(|last| *last == b'\r');
                }
                Some(fitting(line))
            }
            Err(error) => Some(Err(error).context(unreadable(&path))),
        }
    })))
}

fn open(path: &Path) -> anyhow::Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path).map_err(|error| Exit::Usage.because(format!("{}: {error}", unreadable(path))))?;
    Ok(Box::new(file))
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn fitting(body: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    match body.len() as u64 > MAX_MESSAGE_BYTES {
        true => Err(Exit::Refused.because(format!("a message can have at most {} MiB", MAX_MESSAGE_BYTES >> 20))),
        false => Ok(body),
    }
}
