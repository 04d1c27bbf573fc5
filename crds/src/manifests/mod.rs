//! Reads the resources that Kubernetes would take from files on disk.
//!
//! ```text
//! paths ─▶ files ─▶ text ─▶ yaml ─▶ document ─▶ schema ─▶ Declaration ─▶ secrets ─▶ clashes
//! ```

mod clashes;
mod document;
mod excise;
mod files;
mod schema;
mod secrets;
#[cfg(test)]
mod tests;
mod text;
mod write;
mod yaml;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use moorline_model::{Resource, Spec, Verifier};

use self::clashes::Claims;
use self::document::{Document, Manifest};
pub use self::files::{files, fingerprint};
use self::secrets::Secrets;
pub use self::write::{Names, omit_password, to_manifest, to_yaml};
use crate::Invalid;
use crate::bounds::MAX_REPORTED_ERRORS;

const ANONYMOUS_FIELD: &str = "spec.authentication.anonymous";
const COMMON_NAME_FIELD: &str = "spec.authentication.certificate.commonName";
const PASSWORD_FIELD: &str = "spec.authentication.passwordSecretRef";
/// With this value, the annotation says that a profile has a password which is not among the manifests.
const PASSWORD_OMITTED: (&str, &str) = ("moorline.dev/password", "omitted");
/// The path that stands for standard input, where that is read.
const STANDARD_INPUT: &str = "-";

/// A resource, and where its manifest starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub resource: Resource,
    pub file: PathBuf,
    pub line: u64,
    /// A profile whose manifest leaves its password out, so that the one in force should stay.
    pub keeps_password: bool,
}

/// What sound manifests hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checked {
    pub declared: Vec<Declared>,
    pub brokers: usize,
}

/// What manifests are meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Serve,
    /// Passwords may be generated or be in Secrets elsewhere, and there may be several Brokers.
    Kubernetes,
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
    let (files, errors) = files::list(paths);
    let reading = Reading { default_namespace, salt_seed, destination: Destination::Serve, checks_brokers: false };
    let checked = reading.read(files.iter().map(|file| file.path.as_path()), text::read, errors);
    checked.map(|checked| checked.declared).map_err(|mut errors| {
        errors.truncate(MAX_REPORTED_ERRORS);
        errors
    })
}

/// Like [`read`], but it reports every error, checks Brokers too, and also takes pipes and `-` for standard input.
pub fn check(
    paths: &[PathBuf],
    default_namespace: &str,
    destination: Destination,
) -> Result<Checked, Vec<ManifestError>> {
    let is_stream = |path: &PathBuf| {
        path == Path::new(STANDARD_INPUT) || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    };
    let (streams, paths): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(is_stream);
    let (files, errors) = files::list(&paths);
    let sources = files.iter().map(|file| &file.path).chain(&streams).map(PathBuf::as_path);
    let reading = Reading { default_namespace, salt_seed: &[], destination, checks_brokers: true };
    reading.read(sources, text::read_any, errors)
}

/// The text of a file, or of standard input for `-`, in any encoding that a manifest may have.
pub fn read_text(path: &Path) -> Result<String, ManifestError> {
    text::read_any(path).map_err(|fault| fault.of(path))
}

struct Reading<'a> {
    default_namespace: &'a str,
    salt_seed: &'a [u8],
    destination: Destination,
    checks_brokers: bool,
}

impl Reading<'_> {
    fn read<'p>(
        &self,
        files: impl Iterator<Item = &'p Path>,
        read_text: fn(&Path) -> Result<String, Fault>,
        mut errors: Vec<ManifestError>,
    ) -> Result<Checked, Vec<ManifestError>> {
        let (mut manifests, mut secrets, mut brokers) = (Vec::new(), Secrets::default(), 0);
        // A Secret may be missing only because its file could not be read.
        let mut all_read = errors.is_empty();
        for file in files {
            let (mut faults, mut broker_faults) = (Vec::new(), Vec::new());
            let earlier = manifests.len();
            let interpret = |root| {
                document::interpret(root, self.default_namespace, &mut faults, &mut |document| match document {
                    Document::Topology(manifest) => manifests.push((file, manifest)),
                    Document::Secret(secret) => secrets.add(file, secret),
                    Document::Broker(root) if self.checks_brokers => {
                        brokers += 1;
                        document::check_broker(&root, &mut broker_faults);
                    }
                    Document::Broker(_) => {}
                });
            };
            if let Err(fault) = read_text(file).and_then(|text| yaml::parse(&text, interpret)) {
                (faults, broker_faults, all_read) = (vec![fault], Vec::new(), false);
                manifests.truncate(earlier);
            }
            faults.append(&mut broker_faults);
            faults.sort_by_key(|fault| fault.line);
            errors.extend(faults.into_iter().map(|fault| fault.of(file)));
        }

        let serves = self.destination == Destination::Serve;
        let (mut claims, mut clashes) = (HashMap::new(), HashMap::new());
        for (position, (file, manifest)) in manifests.iter().enumerate() {
            let broker = manifest.broker.as_ref().filter(|_| !serves);
            let claims = claims.entry(broker).or_insert_with(|| Claims::new(serves.then_some(self.default_namespace)));
            clashes
                .extend(claims.add(file, manifest).err().map(|invalid| (position, manifest.fault(invalid).of(file))));
        }
        drop(claims);

        let mut declared = Vec::with_capacity(manifests.len());
        for (position, (file, mut manifest)) in manifests.into_iter().enumerate() {
            errors.extend(clashes.remove(&position));
            let is_given = |reference| secrets.has(&manifest.resource.namespace, reference);
            let has_secret = manifest.password_secret_ref.as_ref().is_some_and(is_given);
            let keeps_password = manifest.omits_password && !has_secret;
            if has_secret || (all_read && serves && !keeps_password) {
                errors.extend(add_password(file, &mut manifest, &secrets, self.salt_seed).err());
            }
            let (resource, line) = (manifest.resource, manifest.line);
            declared.push(Declared { resource, file: file.into(), line, keeps_password });
        }
        if errors.is_empty() { Ok(Checked { declared, brokers }) } else { Err(errors) }
    }
}

fn add_password(file: &Path, manifest: &mut Manifest, secrets: &Secrets, seed: &[u8]) -> Result<(), ManifestError> {
    let Spec::ClientProfile(profile) = &manifest.resource.spec else { return Ok(()) };
    let refuse = |message: String| manifest.fault(Invalid::new(PASSWORD_FIELD, message)).of(file);
    let password = match &manifest.password_secret_ref {
        Some(reference) => secrets.value(&manifest.resource.namespace, reference, refuse)?,
        None if profile.anonymous
            || profile.common_name.is_some()
            || profile.service_account.is_some()
            || profile.oidc.is_some() =>
        {
            return Ok(());
        }
        None => {
            return Err(refuse(
                "is required outside Kubernetes, where nothing generates a password: name a Secret among the \
                 manifests, or set spec.authentication.certificate, oidc or anonymous"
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
