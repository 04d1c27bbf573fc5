//! `moorline validate`.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::Args;
use moorline_crds::manifests::{self, Checked, Declared, Destination, ManifestError};
use moorline_model::{BUILT_IN_TOPICS, DEAD_MESSAGE_QUEUE, DEFAULT_NAMESPACE, Spec};
use serde_json::{Value, json};

use crate::words::counted;
use crate::{Exit, Format, output};

#[derive(Args)]
pub struct Validate {
    /// Files and folders, which are checked together as one set. - is standard input
    #[arg(value_name = "MANIFEST or FOLDER", required = true)]
    paths: Vec<PathBuf>,

    /// The broker's own namespace, and that of manifests that name none
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,

    /// They are for a cluster, where passwords can be generated or come from other Secrets, and Brokers can be several
    #[arg(short, long)]
    kubernetes: bool,

    #[command(flatten)]
    format: Format,
}

impl Validate {
    pub fn run(self) -> anyhow::Result<()> {
        let destination = if self.kubernetes { Destination::Kubernetes } else { Destination::Serve };
        let (Checked { declared, brokers }, errors) = match manifests::check(&self.paths, &self.namespace, destination)
        {
            Ok(checked) => (checked, Vec::new()),
            Err(errors) => (Checked::default(), errors),
        };
        let report = json!({
            "valid": errors.is_empty(),
            "errors": errors.iter().map(error_as_json).collect::<Value>(),
            "resources": declared.iter().map(resource_as_json).collect::<Value>(),
            "brokers": brokers,
        });
        let found = (declared.len() + brokers) as u64;
        note_missing_targets(&declared);
        note_missing_alternates(&declared);
        self.format.show(&report, || match errors.is_empty() {
            true => output::line(format_args!("{}, no errors", counted(found, "resource"))),
            false => errors.iter().try_for_each(output::line),
        })?;
        match errors.len() {
            0 if found == 0 => Err(Exit::NotFound.because("there is none of Moorline's resources in what was given")),
            0 => Ok(()),
            count => Err(Exit::Failed.because(format!("the manifests have {}", counted(count as u64, "error")))),
        }
    }
}

fn error_as_json(ManifestError { file, line, field, message }: &ManifestError) -> Value {
    json!({"file": file.to_string_lossy(), "line": line, "field": field, "message": message})
}

fn resource_as_json(Declared { resource, file, line, .. }: &Declared) -> Value {
    let key = resource.key();
    json!({"kind": key.kind, "namespace": key.namespace, "name": key.name, "file": file.to_string_lossy(), "line": line})
}

/// A missing queue is only a warning, since another file or a client may make the queue.
fn note_missing_targets(declared: &[Declared]) {
    let address = |Declared { resource, .. }: &Declared| {
        Some((resource.namespace.clone(), resource.spec.queue_address()?.clone()))
    };
    let queues: HashSet<_> = declared.iter().filter_map(address).collect();
    for Declared { resource, file, line, .. } in declared {
        let targets = resource.spec.policies().filter_map(|policy| policy.dead_letter.as_ref()?.queue.as_ref());
        for target in targets.filter(|target| *target != DEAD_MESSAGE_QUEUE) {
            if !queues.contains(&(resource.namespace.clone(), target.clone())) {
                let file = file.display();
                output::note(format!(
                    "note: {file}:{line}: its dead letters go to {target:?}, which no Queue here has"
                ));
            }
        }
    }
}

fn note_missing_alternates(declared: &[Declared]) {
    let topics = declared.iter().filter_map(|declared| match &declared.resource.spec {
        Spec::Topic(topic) => Some((declared, topic)),
        _ => None,
    });
    let addresses: HashSet<_> = topics.clone().map(|(it, topic)| (&it.resource.namespace, &topic.address)).collect();
    for (Declared { resource, file, line, .. }, topic) in topics {
        if let Some(alternate) = topic.exchange.as_ref().and_then(|exchange| exchange.alternate.as_ref())
            && !(alternate.is_empty() || BUILT_IN_TOPICS.contains(&alternate.as_str()))
            && !addresses.contains(&(&resource.namespace, alternate))
        {
            let file = file.display();
            output::note(format!("note: {file}:{line}: its alternate is {alternate:?}, which no Topic here has"));
        }
    }
}
