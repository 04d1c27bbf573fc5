//! Turns a file into text, in the encodings that editors and shells save.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{Fault, STANDARD_INPUT};
use crate::bounds::MAX_FILE_BYTES;

const BYTE_ORDER_MARK: char = '\u{feff}';

pub(super) fn read(path: &Path) -> Result<String, Fault> {
    read_from(File::open(path))
}

/// Takes `-` for standard input.
pub(super) fn read_any(path: &Path) -> Result<String, Fault> {
    if path == Path::new(STANDARD_INPUT) { read_from(Ok(io::stdin())) } else { read(path) }
}

fn read_from(opened: io::Result<impl Read>) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    opened
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Fault::whole_file(format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Fault::whole_file(format!("is larger than {} MiB: split it", MAX_FILE_BYTES >> 20)));
    }
    let text = decode(bytes)?;
    // The parser would take a NUL for the end of the file, and the resources after it would be retired.
    if let Some(position) = text.find('\0') {
        return Err(after(&text.as_bytes()[..position], "holds a NUL character: the file is damaged, or is not text"));
    }
    // Joining files with `cat` leaves their marks at the start of lines.
    Ok(text.trim_start_matches(BYTE_ORDER_MARK).replace(&format!("\n{BYTE_ORDER_MARK}"), "\n"))
}

fn decode(bytes: Vec<u8>) -> Result<String, Fault> {
    match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(&bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(&bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes).map_err(|error| {
            after(&error.as_bytes()[..error.utf8_error().valid_up_to()], "is not valid UTF-8: save the file as UTF-8")
        }),
    }
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    const INVALID: &str = "is not valid UTF-16: save the file as UTF-8";
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| after(text.as_bytes(), INVALID))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(after(text.as_bytes(), INVALID)) }
}

fn after(good: &[u8], message: &str) -> Fault {
    Fault::on_line(good.iter().filter(|&&byte| byte == b'\n').count() as u64 + 1, message)
}
