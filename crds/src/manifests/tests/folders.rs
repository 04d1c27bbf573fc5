//! Which files are read, and when the fingerprint moves.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::{manifest, read_path};
use crate::manifests::fingerprint;

fn write_queue(folder: &Path, file: &str, name: &str) {
    let path = folder.join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, manifest("Queue", name, "")).unwrap();
}

fn names(path: &Path) -> Vec<String> {
    read_path(path).unwrap().into_iter().map(|resource| resource.name).collect()
}

#[test]
fn nested_manifests_are_read_and_litter_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_queue(folder, "a.YAML", "a");
    write_queue(folder, "deep/er/b.yml", "b");
    for litter in ["a.yaml~", "a.yaml.bak", "#a.yaml#", ".a.yaml.swp", "._a.yaml", ".git/a.yaml", "README.md"] {
        write_queue(folder, litter, "a");
    }
    symlink("user@host.1", folder.join(".#a.yaml")).unwrap();
    symlink(folder, folder.join("deep/loop")).unwrap();
    assert_eq!(names(folder), ["a", "b"]);
    assert_eq!(names(&folder.join("a.yaml.bak")), ["a"]);
}

#[test]
fn a_mounted_config_map_is_read_once_and_followed() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_queue(folder, "..2026_01/q.yaml", "a");
    symlink("..2026_01", folder.join("..data")).unwrap();
    symlink("..data/q.yaml", folder.join("q.yaml")).unwrap();
    assert_eq!(names(folder), ["a"]);

    let before = fingerprint(&[folder.into()]);
    write_queue(folder, "..2026_02/q.yaml", "b");
    symlink("..2026_02", folder.join("..data_tmp")).unwrap();
    assert_eq!(fingerprint(&[folder.into()]), before);
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    assert_ne!(fingerprint(&[folder.into()]), before);
    assert_eq!(names(folder), ["b"]);
}

#[test]
fn a_missing_path_or_a_broken_link_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    assert!(read_path(&folder.path().join("gone")).unwrap_err()[0].contains("gone: cannot be read"));
    symlink("gone", folder.path().join("q.yaml")).unwrap();
    assert!(read_path(folder.path()).unwrap_err()[0].starts_with("q.yaml: cannot be read"));
}

#[test]
fn the_fingerprint_follows_additions_edits_and_removals() {
    let folder = tempfile::tempdir().unwrap();
    let current = || fingerprint(&[folder.path().into()]);
    let empty = current();
    write_queue(folder.path(), "q.yaml", "a");
    let added = current();
    write_queue(folder.path(), "q.yaml", "longer");
    assert!(added != empty && current() != added);
    fs::remove_file(folder.path().join("q.yaml")).unwrap();
    assert_eq!(current(), empty);
}
