//! Finds the manifest files under the paths that the user gave.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Fault, ManifestError};
use crate::bounds::{MAX_FOLDER_DEPTH_LEVELS, MAX_FOLDER_ENTRIES};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub(super) struct File {
    pub path: PathBuf,
    metadata: Metadata,
}

/// A value that changes when a manifest under `paths` is added, removed, replaced or edited. It reads no file.
pub fn fingerprint(paths: &[PathBuf]) -> u64 {
    let (files, errors) = list(paths);
    let mut hasher = DefaultHasher::new();
    for File { path, metadata } in files {
        let times = (metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec());
        (path, metadata.ino(), metadata.len(), times).hash(&mut hasher);
    }
    errors.iter().for_each(|error| (&error.file, &error.message).hash(&mut hasher));
    hasher.finish()
}

/// The manifest files under `paths`.
pub fn files(paths: &[PathBuf]) -> Vec<PathBuf> {
    list(paths).0.into_iter().map(|file| file.path).collect()
}

/// Each file once, in a steady order, and what could not be listed.
pub(super) fn list(paths: &[PathBuf]) -> (Vec<File>, Vec<ManifestError>) {
    let mut walk = Walk::default();
    paths.iter().for_each(|path| walk.visit(path, 0));
    (walk.files, walk.errors)
}

#[derive(Default)]
struct Walk {
    files: Vec<File>,
    errors: Vec<ManifestError>,
    /// Devices and inodes, so that links lead neither to duplicates nor round in circles.
    seen: HashSet<(u64, u64)>,
    entries: usize,
}

impl Walk {
    fn visit(&mut self, path: &Path, depth: usize) {
        if let Err(error) = self.try_visit(path, depth) {
            self.errors.push(Fault::whole_file(format!("cannot be read: {error}")).of(path));
        }
    }

    fn try_visit(&mut self, path: &Path, depth: usize) -> io::Result<()> {
        // A path that the user named is read whatever it is called.
        let wanted = depth == 0 || has_manifest_extension(path);
        let metadata = match fs::metadata(path) {
            Ok(metadata) if wanted || metadata.is_dir() => metadata,
            Err(error) if wanted || error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(()),
        };
        if !self.seen.insert((metadata.dev(), metadata.ino())) {
            Ok(())
        } else if metadata.is_dir() {
            self.visit_folder(path, depth)
        } else if metadata.is_file() {
            self.files.push(File { path: path.to_owned(), metadata });
            Ok(())
        } else {
            Err(io::Error::other("it is neither a regular file nor a folder"))
        }
    }

    fn visit_folder(&mut self, folder: &Path, depth: usize) -> io::Result<()> {
        if depth >= MAX_FOLDER_DEPTH_LEVELS {
            return Err(io::Error::other(format!("folders nest more than {MAX_FOLDER_DEPTH_LEVELS} deep")));
        }
        let mut names = Vec::new();
        for entry in fs::read_dir(folder)? {
            self.entries += 1;
            if self.entries > MAX_FOLDER_ENTRIES {
                return Err(io::Error::other(format!("the folders hold more than {MAX_FOLDER_ENTRIES} entries")));
            }
            names.push(entry?.file_name());
        }
        names.retain(|name| !is_litter(&name.to_string_lossy()));
        names.sort();
        names.iter().for_each(|name| self.visit(&folder.join(name), depth + 1));
        Ok(())
    }
}

/// Hidden names cover editors' locks and a mounted ConfigMap's `..data`, whose files have links beside it.
fn is_litter(name: &str) -> bool {
    name.starts_with(['.', '~']) || name == "lost+found"
}

fn has_manifest_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
