//! Puts a run's tables and chart into the manual.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::{CHART_FILE, Part, Report};

const PAGE: &str = "performance.md";
const END: &str = "<!-- end of benchmark -->";

pub struct Docs {
    folder: PathBuf,
    parts: Vec<Part>,
}

impl Docs {
    /// Fails now, and not after the run, if the page has no place for one of the parts.
    pub fn open(folder: PathBuf, parts: Vec<Part>) -> Result<Self> {
        let docs = Self { folder, parts };
        let page = docs.page()?;
        docs.parts.iter().try_for_each(|&part| place(&page, part).map(drop))?;
        Ok(docs)
    }

    pub fn write(&self, report: &Report) -> Result<()> {
        let mut page = self.page()?;
        for &part in &self.parts {
            let Some(mut text) = report.part(part) else { continue };
            if let Some(chart) = report.chart().filter(|_| part == Part::Speed) {
                fs::write(self.folder.join(CHART_FILE), chart).context("write the chart")?;
                text = format!("![How many times better than RabbitMQ, against each goal]({CHART_FILE})\n\n{text}");
            }
            page.replace_range(place(&page, part)?, &format!("\n\n{text}\n"));
        }
        fs::write(self.folder.join(PAGE), page).with_context(|| format!("write {PAGE}"))
    }

    fn page(&self) -> Result<String> {
        let path = self.folder.join(PAGE);
        fs::read_to_string(&path).with_context(|| format!("read {}", path.display()))
    }
}

/// What lies between a part's two comments.
fn place(page: &str, part: Part) -> Result<Range<usize>> {
    let opening = format!("<!-- benchmark: {} -->", part.to_possible_value().context("a part has no name")?.get_name());
    let start = page.find(&opening).with_context(|| format!("{PAGE} lacks the line {opening}"))? + opening.len();
    let length = page[start..].find("<!--").filter(|length| page[start + length..].starts_with(END));
    Ok(start..start + length.with_context(|| format!("{PAGE} lacks the line {END} after {opening}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_never_reaches_into_the_next() {
        let page = format!("<!-- benchmark: speed -->prose<!-- benchmark: growth -->table{END}");
        assert_eq!(&page[place(&page, Part::Growth).unwrap()], "table");
        assert!(place(&page, Part::Speed).is_err() && place(&page, Part::Clients).is_err());
    }
}
