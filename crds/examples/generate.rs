//! Writes the CustomResourceDefinitions into `crds/` and the chart.

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for (path, text) in moorline_crds::definition_files() {
        fs::write(root.join(&path), text)?;
        println!("wrote {path}");
    }
    Ok(())
}
