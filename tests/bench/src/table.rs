//! Gathers the rounds' readings into a Markdown table of medians.

#[derive(Clone, Copy)]
pub enum Unit {
    PerSecond,
    Mebibytes,
    Bytes,
    PercentOfCore,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond => format!("{}/s", thousands(value.round() as u64)),
            Self::Mebibytes => format!("{value:.1} MiB"),
            Self::Bytes => format!("{value:.0} B"),
            Self::PercentOfCore => format!("{value:.0}% of a core"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Goal {
    Under(f64),
    RatioAtLeast(f64),
    RatioAtMost(f64),
    SlowerAtMost(f64),
}

impl Goal {
    /// `None` for a goal that needs a baseline, when there is none.
    fn judge(self, unit: Unit, value: f64, ratio: Option<f64>) -> Option<String> {
        let (goal, met) = match self {
            Self::Under(limit) => (format!("under {}", unit.show(limit)), value < limit),
            Self::RatioAtLeast(least) => (format!("at least {least}×"), ratio? >= least),
            Self::RatioAtMost(most) => (format!("at most {most}×"), ratio? <= most),
            Self::SlowerAtMost(most) => (format!("at most {most}× slower"), ratio? * most >= 1.0),
        };
        Some(format!("{goal}: {}", if met { "met" } else { "**missed**" }))
    }
}

/// One measure, from one round or from several.
pub struct Reading {
    label: String,
    unit: Unit,
    goal: Option<Goal>,
    values: Vec<f64>,
    baseline_name: String,
    baselines: Vec<f64>,
}

impl Reading {
    pub fn new(label: impl Into<String>, unit: Unit, value: f64) -> Self {
        let (label, baseline_name) = (label.into(), String::new());
        Self { label, unit, goal: None, values: vec![value], baseline_name, baselines: Vec::new() }
    }

    pub fn goal(self, goal: Goal) -> Self {
        Self { goal: Some(goal), ..self }
    }

    pub fn against(self, name: impl Into<String>, baseline: f64) -> Self {
        Self { baseline_name: name.into(), baselines: vec![baseline], ..self }
    }

    fn row(&self, judged: bool) -> Option<String> {
        let (value, baseline) = (median(&self.values)?, median(&self.baselines));
        // The generator's own load is a check on the run, not a contest.
        let ratio = baseline.filter(|_| !matches!(self.unit, Unit::PercentOfCore)).map(|baseline| value / baseline);
        let cells = [
            Some(self.label.clone()),
            Some(self.unit.show(value)),
            baseline.map(|baseline| format!("{} ({})", self.unit.show(baseline), self.baseline_name)),
            ratio.map(|ratio| format!("{ratio:.2}×")),
            self.goal.filter(|_| judged).and_then(|goal| goal.judge(self.unit, value, ratio)),
        ];
        Some(format!("| {} |\n", cells.map(Option::unwrap_or_default).join(" | ")))
    }
}

#[derive(Default)]
pub struct Table(Vec<Reading>);

impl Table {
    pub fn add(&mut self, readings: impl IntoIterator<Item = Reading>) {
        for reading in readings {
            let Some(row) = self.0.iter_mut().find(|row| row.label == reading.label) else {
                self.0.push(reading);
                continue;
            };
            row.values.extend(reading.values);
            if !reading.baselines.is_empty() {
                row.baseline_name = reading.baseline_name;
                row.baselines.extend(reading.baselines);
            }
        }
    }

    /// Adds another broker's readings, as what Moorline's are compared with.
    pub fn add_baselines(&mut self, name: &str, readings: Vec<Reading>) {
        let as_baseline = |reading: Reading| Reading {
            baseline_name: name.into(),
            baselines: reading.values,
            values: Vec::new(),
            ..reading
        };
        self.add(readings.into_iter().map(as_baseline));
    }

    pub fn markdown(&self, judged: bool) -> String {
        let rows: String = self.0.iter().filter_map(|reading| reading.row(judged)).collect();
        format!("| Measure | Moorline | Compared with | Ratio | Goal |\n|---|--:|--:|--:|---|\n{rows}")
    }
}

fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(sorted.get(sorted.len() / 2)?.midpoint(sorted[(sorted.len() - 1) / 2]))
}

pub fn thousands(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        upper => format!("{},{:03}", thousands(upper), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_is_judged_by_the_ratio_of_the_medians() {
        let rate = |value| vec![Reading::new("Rate", Unit::PerSecond, value).goal(Goal::RatioAtLeast(10.0))];
        let mut table = Table::default();
        for (ours, theirs) in [(9e6, 150_000.0), (1_005_000.0, 1.0), (1.0, 125_000.0)] {
            table.add(rate(ours));
            table.add_baselines("Peer", rate(theirs));
        }
        let row = "| Rate | 1,005,000/s | 125,000/s (Peer) | 8.04× | at least 10×: **missed** |\n";
        assert!(table.markdown(true).ends_with(row), "{}", table.markdown(true));
    }

    #[test]
    fn slowing_down_is_judged_by_the_inverse_of_the_ratio() {
        let verdict = |ratio| Goal::SlowerAtMost(1.5).judge(Unit::PerSecond, 1.0, ratio);
        assert_eq!(verdict(Some(0.7)).unwrap(), "at most 1.5× slower: met");
        assert_eq!(verdict(Some(0.6)).unwrap(), "at most 1.5× slower: **missed**");
        assert_eq!(verdict(None), None);
    }
}
