//! `moorline inspect` and `moorline repair`.

mod text;

use std::path::{Path, PathBuf};

use clap::Args;
use moorline_client::progress::{self, ProgressBar};
use moorline_client::{Exit, Format, output};
use moorline_model::MAX_NODES;
use moorline_model::NodeId;
use moorline_node::repair::report::Report;
use moorline_node::repair::{self, Outcome, RepairError, Stage};
use serde_json::json;

#[derive(Args)]
pub struct Inspect {
    /// The data folder of a broker that is stopped
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Repair {
    /// The data folder of a broker that is stopped
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Make a cluster's pod the only one of a new cluster. For when a majority of the volumes is lost for good
    #[arg(long)]
    alone: bool,

    /// With --alone, the --node-id that the pod will start with [default: 0, which needs none]
    #[arg(long, value_name = "N", requires = "alone", value_parser = clap::value_parser!(u32).range(..i64::from(MAX_NODES)))]
    node_id: Option<u32>,

    #[command(flatten)]
    format: Format,
}

impl Inspect {
    pub fn run(self) -> anyhow::Result<()> {
        let report = repair::inspect(existing(&self.folder)?, &mut bars())?;
        self.format.show(&report, || text::print(&report))?;
        let folder = self.folder.display();
        match (report.damage.is_empty(), report.clustered) {
            (true, _) => Ok(()),
            (false, false) => Err(Exit::Incomplete.because(format!("the folder is damaged. `moorline repair {folder}` saves what is intact"))),
            (false, true) => Err(Exit::Incomplete.because(
                "the folder is damaged. Start the pod: if the other pods hold all that it had, it rebuilds from them and nothing is lost",
            )),
        }
    }
}

impl Repair {
    pub fn run(self) -> anyhow::Result<()> {
        let alone = self.alone.then(|| NodeId(self.node_id.unwrap_or(0)));
        let render = |report: &Report| serde_json::to_vec_pretty(report).unwrap_or_default();
        let outcome = repair::repair(existing(&self.folder)?, alone, render, &mut bars());
        let resumed = matches!(outcome, Ok(Outcome::Finished { .. }));
        let (report, originals) = match outcome {
            Ok(Outcome::Sound(report)) => (Some(report), None),
            Ok(Outcome::Repaired { report, originals }) => (Some(report), Some(originals)),
            Ok(Outcome::Finished { report, originals }) => {
                (report.and_then(|kept| serde_json::from_slice(&kept).ok()), Some(originals))
            }
            Err(error @ (RepairError::Clustered | RepairError::NoRoom { .. })) => {
                return Err(Exit::Refused.because(error));
            }
            Err(error) => return Err(error.into()),
        };
        let kept_in = originals.map(|folder| folder.display().to_string());
        self.format.show(&json!({ "repaired": kept_in.is_some(), "originals": kept_in, "report": report }), || {
            if resumed {
                output::line("An earlier repair had been interrupted, and is now finished.")?;
            }
            report.iter().try_for_each(text::print)?;
            output::line("")?;
            output::line(match &kept_in {
                Some(folder) => format!("Repaired. The original files and report.json are in {folder}; delete that once you need it no more."),
                None => "There is nothing to repair, and nothing was changed.".to_owned(),
            })
        })
    }
}

fn existing(folder: &Path) -> anyhow::Result<&Path> {
    let missing = || Exit::NotFound.because(format!("there is no folder {}", folder.display()));
    folder.is_dir().then_some(folder).ok_or_else(missing)
}

fn bars() -> impl FnMut(Stage, u64, u64) {
    let mut shown: Option<(Stage, ProgressBar)> = None;
    move |stage, done, total| {
        shown.take_if(|(earlier, _)| *earlier != stage);
        let doing = if stage == Stage::Reading { "reading" } else { "writing" };
        shown.get_or_insert_with(|| (stage, progress::bytes(doing, Some(total)))).1.set_position(done);
    }
}
