//! Reads the resources that Kubernetes would take from files on disk.
//!
//! ```text
//! paths ─▶ files ─▶ text ─▶ yaml ─▶ document ─▶ schema ─▶ Declaration ─▶ secrets ─▶ clashes
//! ```

mod clashes;
mod document;
mod files;
mod schema;
mod secrets;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use std::fmt;
use std::path::{Path, PathBuf};

use moorline_model::{Resource, Spec, Verifier};

use self::clashes::Claims;
use self::document::{Document, Manifest};
pub use self::files::fingerprint;
use self::secrets::Secrets;
use crate::Invalid;
use crate::bounds::MAX_REPORTED_ERRORS;

const PASSWORD_FIELD: &str = "spec.authentication.passwordSecretRef";

/// A resource, and where its manifest starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub resource: Resource,
    pub file: PathBuf,
    pub line: u64,
}

/// Displays as `file:line: field: message`, less what does not apply. It never holds a Secret's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManifestError {
    pub file: PathBuf,
    /// `None` when the file could not be read at all.
    pub line: Option<u64>,
    /// `None` when the fault lies in no one field, as with a syntax error.
    pub field: Option<String>,
    pub message: String,
}

impl fmt::Display for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let field = self.field.as_ref().map(|field| format!(" {field}:")).unwrap_or_default();
        let text = format!("{}{line}:{field} {}", self.file.display(), self.message);
        // Names come from the files, and must not steer a terminal or forge a log line.
        text.chars().try_for_each(|c| if c.is_control() { write!(f, "{}", c.escape_default()) } else { c.fmt(f) })
    }
}

impl std::error::Error for ManifestError {}

/// An error that does not know its file yet.
#[derive(Clone, Debug)]
struct Fault {
    line: Option<u64>,
    field: Option<String>,
    message: String,
}

impl Fault {
    fn in_field(line: u64, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..Self::on_line(line, message) }
    }

    fn on_line(line: u64, message: impl Into<String>) -> Self {
        Self { line: Some(line), ..Self::whole_file(message) }
    }

    fn whole_file(message: impl Into<String>) -> Self {
        Self { line: None, field: None, message: message.into() }
    }

    fn of(self, file: &Path) -> ManifestError {
        ManifestError { file: file.to_owned(), line: self.line, field: self.field, message: self.message }
    }
}

/// Reads every manifest in `paths`, which are files or folders. One error refuses them all.
///
/// `default_namespace` is the broker's own, and that of manifests that name none. With the same `salt_seed`, an
/// unchanged password gives an unchanged resource.
pub fn read(paths: &[PathBuf], default_namespace: &str, salt_seed: &[u8]) -> Result<Vec<Declared>, Vec<ManifestError>> {
    let (files, mut errors) = files::list(paths);
    let (mut manifests, mut secrets) = (Vec::new(), Secrets::default());
    for file in files.iter().map(|file| file.path.as_path()) {
        let mut faults = Vec::new();
        let documents = text::read(file).and_then(|text| yaml::parse(&text)).map_err(|fault| faults.push(fault));
        for root in documents.unwrap_or_default() {
            document::interpret(root, default_namespace, &mut faults, &mut |document| match document {
                Document::Topology(manifest) => manifests.push((file, manifest)),
                Document::Secret(secret) => secrets.add(file, secret),
            });
        }
        errors.extend(faults.into_iter().map(|fault| fault.of(file)));
    }

    // A Secret may be missing only because its file could not be read.
    let all_read = errors.is_empty();
    let (mut declared, mut claims) = (Vec::new(), Claims::new(default_namespace));
    for (file, mut manifest) in manifests {
        let claimed = claims.add(file, &manifest).map_err(|invalid| manifest.fault(invalid).of(file));
        match claimed
            .and_then(|()| if all_read { add_password(file, &mut manifest, &secrets, salt_seed) } else { Ok(()) })
        {
            Ok(()) => declared.push(Declared { resource: manifest.resource, file: file.into(), line: manifest.line }),
            Err(error) => errors.push(error),
        }
    }
    errors.truncate(MAX_REPORTED_ERRORS);
    if errors.is_empty() { Ok(declared) } else { Err(errors) }
}

fn add_password(file: &Path, manifest: &mut Manifest, secrets: &Secrets, seed: &[u8]) -> Result<(), ManifestError> {
    let Spec::ClientProfile(profile) = &manifest.resource.spec else { return Ok(()) };
    let refuse = |message: String| manifest.fault(Invalid::new(PASSWORD_FIELD, message)).of(file);
    let password = match &manifest.password_secret_ref {
        Some(reference) => secrets.value(&manifest.resource.namespace, reference, refuse)?,
        None if profile.anonymous => return Ok(()),
        None => {
            return Err(refuse(
                "is required outside Kubernetes, where nothing generates a password: name a Secret among the \
                 manifests, or set spec.authentication.anonymous"
                    .into(),
            ));
        }
    };
    let verifier = Verifier::new(&password, &[seed, manifest.resource.key().to_string().as_bytes()].concat());
    if let Spec::ClientProfile(profile) = &mut manifest.resource.spec {
        profile.password = Some(verifier);
    }
    Ok(())
}
