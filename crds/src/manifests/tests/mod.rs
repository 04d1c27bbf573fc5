mod errors;
mod folders;
mod forms;
mod round_trip;
mod translation;

use std::fs;
use std::path::Path;

use moorline_model::Resource;

/// The resources in `path`, or the errors with `path` left out of them.
fn read_path(path: &Path) -> Result<Vec<Resource>, Vec<String>> {
    let prefix = format!("{}/", path.display());
    match super::read(&[path.to_owned()], "default", b"seed") {
        Ok(declared) => Ok(declared.into_iter().map(|declared| declared.resource).collect()),
        Err(errors) => Err(errors.iter().map(|error| error.to_string().replace(&prefix, "")).collect()),
    }
}

/// Reads `content` from a file named `m.yaml`.
fn read(content: impl AsRef<[u8]>) -> Result<Vec<Resource>, Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.yaml"), content).unwrap();
    read_path(folder.path())
}

/// The spec starts on the fifth line.
fn manifest(kind: &str, name: &str, spec: &str) -> String {
    let spec: String = spec.lines().map(|line| format!("  {line}\n")).collect();
    format!("apiVersion: moorline.dev/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec:\n{spec}---\n")
}

fn secret(body: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: login}}\n{body}\n---\n")
}

fn profile_with_password() -> String {
    manifest("ClientProfile", "shop", "authentication:\n  passwordSecretRef: {name: login}")
}
