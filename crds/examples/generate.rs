//! Writes the CustomResourceDefinitions into the chart, the JSON schemas into `crds/schemas/`, and the tables
//! of fields into the manual.

use std::path::Path;
use std::{fs, io};

use moorline_crds::{REFERENCE_PATH, definition_files, refresh_reference};

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let reference = refresh_reference(&fs::read_to_string(root.join(REFERENCE_PATH))?);
    for (path, text) in definition_files().into_iter().chain([(REFERENCE_PATH.to_owned(), reference)]) {
        fs::write(root.join(&path), text)?;
        println!("wrote {path}");
    }
    Ok(())
}
