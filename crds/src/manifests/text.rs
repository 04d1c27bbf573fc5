//! Reads a manifest file as text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use moorline_model::text;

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
    let text = text::decode(&bytes).map_err(|fault| Fault::on_line(fault.line, fault.to_string()))?;
    drop(bytes);
    // The parser would take a NUL for the end of the file, and the resources after it would be retired.
    if let Some((before, _)) = text.split_once('\0') {
        let message = "holds a NUL character: the file is damaged, or is UTF-16 without a byte-order mark";
        return Err(Fault::on_line(before.matches('\n').count() as u64 + 1, message));
    }
    // Joining files with `cat` leaves their marks at the start of lines.
    Ok(text.trim_start_matches(BYTE_ORDER_MARK).replace(&format!("\n{BYTE_ORDER_MARK}"), "\n"))
}
