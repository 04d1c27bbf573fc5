//! Manifests on standard output, and what they cannot say on standard error.

use clap::{Args, ValueEnum};
use moorline_crds::manifests::to_yaml;
use moorline_model::export::Remark;
use serde_json::{Value, json};

use crate::output;

#[derive(Args, Clone, Copy)]
pub struct ManifestFormat {
    /// YAML documents, or one List in JSON
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Syntax,
}

#[derive(Clone, Copy, ValueEnum)]
enum Syntax {
    #[value(alias = "text")]
    Yaml,
    Json,
}

impl ManifestFormat {
    pub fn print(self, manifests: &[Value], remarks: &[Remark]) -> anyhow::Result<()> {
        match self.output {
            Syntax::Json => output::json(&json!({"apiVersion": "v1", "kind": "List", "items": manifests}))?,
            // A broker takes an empty file for one that is yet to be written.
            Syntax::Yaml if manifests.is_empty() => output::line("# There are no resources.")?,
            Syntax::Yaml => output::write(manifests.iter().map(document).collect::<Vec<_>>().join("---\n").as_bytes())?,
        }
        for Remark { namespace, subject, message } in remarks {
            output::note(output::escape(&format!("{namespace}: {subject} {message}")));
        }
        Ok(())
    }
}

/// The YAML writer lets some characters through that could mislead at a terminal. JSON, which is YAML, can escape any.
fn document(manifest: &Value) -> String {
    let yaml = to_yaml(manifest);
    if output::escape_lines(&yaml) == yaml { yaml } else { output::escape_json(&format!("{manifest:#}\n")) }
}
