//! Text as editors and shells save it: UTF-8, or whichever of UTF-8 and UTF-16 its byte-order mark names.

use std::path::Path;
use std::{fmt, fs, io};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotText {
    pub line: u64,
    encoding: &'static str,
}

impl fmt::Display for NotText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "is not valid {}: save the file as UTF-8", self.encoding)
    }
}

/// The text, without its byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    match UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, encoding, true) => {
            let good = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
            Err(NotText { line: good.matches('\n').count() as u64 + 1, encoding: encoding.name() })
        }
    }
}

pub fn read(file: &Path) -> io::Result<String> {
    let invalid = |fault: NotText| io::Error::new(io::ErrorKind::InvalidData, format!("line {} {fault}", fault.line));
    decode(&fs::read(file)?).map_err(invalid)
}

/// For input that need not end. It yields UTF-8 without a mark, and bytes that have no mark as they are.
pub fn reader<R: io::Read>(input: R) -> impl io::Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_mark_chooses_the_encoding_and_is_dropped() {
        let units = || "\u{feff}café\n".encode_utf16();
        let saved: [Vec<u8>; 4] = [
            "café\n".into(),
            "\u{feff}café\n".into(),
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect(),
        ];
        for bytes in saved {
            let mut streamed = String::new();
            reader(&bytes[..]).read_to_string(&mut streamed).unwrap();
            assert_eq!([decode(&bytes).unwrap(), streamed], ["café\n"; 2]);
        }
    }

    #[test]
    fn a_fault_names_its_line() {
        assert_eq!(decode(b"a\nb\xe9\n"), Err(NotText { line: 2, encoding: "UTF-8" }));
        assert_eq!(decode(b"\xff\xfea\0b"), Err(NotText { line: 1, encoding: "UTF-16LE" }));
    }
}
