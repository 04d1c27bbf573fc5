//! One measure, over the rounds, and its goal.

#[derive(Clone, Copy)]
pub enum Unit {
    PerSecond,
    Mebibytes,
    Megabytes,
    Kibibytes,
    Bytes,
    Milliseconds,
    PercentOfCore,
    Microseconds,
    Count,
}

impl Unit {
    pub(super) fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond => format!("{}/s", thousands(value.round() as u64)),
            Self::Mebibytes => format!("{value:.1} MiB"),
            Self::Megabytes => format!("{value:.0} MB"),
            Self::Kibibytes => format!("{value:.1} KiB"),
            Self::Milliseconds => format!("{} ms", figure(value)),
            Self::Microseconds => format!("{} µs", figure(value)),
            Self::Count => thousands(value.round() as u64),
            Self::Bytes => format!("{value:.0} B"),
            Self::PercentOfCore => format!("{value:.1}% of a core"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Goal {
    Zero,
    Under(f64),
    RatioAtLeast(f64),
    RatioAtMost(f64),
    SlowerAtMost(f64),
}

impl Goal {
    /// The goal in words, and whether it is met. `None` for one that needs a baseline, when there is none.
    fn judge(self, unit: Unit, value: f64, ratio: Option<f64>) -> Option<(String, bool)> {
        Some(match self {
            Self::Zero => ("none".into(), value == 0.0),
            Self::Under(limit) => (format!("under {}", unit.show(limit)), value < limit),
            Self::RatioAtLeast(least) => (format!("at least {least}×"), ratio? >= least),
            Self::RatioAtMost(most) => (format!("at most {}×", (most * 100.0).round() / 100.0), ratio? <= most),
            Self::SlowerAtMost(most) => (format!("at most {most}× slower"), ratio? * most >= 1.0),
        })
    }
}

/// What one round found.
#[derive(Clone, Copy)]
pub struct Sample {
    pub value: f64,
    /// The CPU time of the broker's processes for each message.
    pub broker_us: Option<f64>,
    /// The client's share of a core. Near 100, the client set the pace and not the broker.
    pub client_percent: Option<f64>,
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        Self { value, broker_us: None, client_percent: None }
    }
}

/// One measure, from one round or from several.
pub struct Reading {
    pub(super) label: String,
    pub(super) unit: Unit,
    pub(super) goal: Option<Goal>,
    pub(super) samples: Vec<Sample>,
    pub(super) baseline_name: String,
    pub(super) baselines: Vec<Sample>,
}

impl Reading {
    pub const HEADINGS: [&str; 7] =
        ["Measure", "Moorline", "Compared with", "Ratio", "Goal", "Broker's CPU per message", "Client's CPU"];

    pub fn new(label: impl Into<String>, unit: Unit, sample: impl Into<Sample>) -> Self {
        let (label, baseline_name) = (label.into(), String::new());
        Self { label, unit, goal: None, samples: vec![sample.into()], baseline_name, baselines: Vec::new() }
    }

    pub fn goal(self, goal: Goal) -> Self {
        Self { goal: Some(goal), ..self }
    }

    pub fn against(self, name: impl Into<String>, baseline: impl Into<Sample>) -> Self {
        Self { baseline_name: name.into(), baselines: vec![baseline.into()], ..self }
    }

    /// Another broker's reading, as what Moorline's is compared with.
    pub fn into_baseline(self, name: &str) -> Self {
        Self { baseline_name: name.into(), baselines: self.samples, samples: Vec::new(), ..self }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.samples.extend(other.samples);
        if !other.baselines.is_empty() {
            self.baseline_name = other.baseline_name;
            self.baselines.extend(other.baselines);
        }
    }

    /// Of Moorline, and of what it is compared with.
    pub(super) fn medians(&self, of: fn(&Sample) -> Option<f64>) -> [Option<f64>; 2] {
        [&self.samples, &self.baselines].map(|samples| median(samples.iter().filter_map(of).collect()))
    }

    pub(super) fn verdict(&self) -> Option<(String, bool)> {
        let [value, baseline] = self.medians(|sample| Some(sample.value));
        self.goal?.judge(self.unit, value?, value.zip(baseline).map(|(value, baseline)| value / baseline))
    }

    /// One for each of the headings.
    pub(super) fn cells(&self, judged: bool) -> [Option<String>; 7] {
        let [value, baseline] = self.medians(|sample| Some(sample.value));
        let pair = |medians: [Option<f64>; 2], show: fn(f64) -> String| match medians.map(|median| median.map(show)) {
            [Some(ours), Some(theirs)] => Some(format!("{ours} ({theirs})")),
            [ours, theirs] => ours.or(theirs.map(|theirs| format!("({theirs})"))),
        };
        let verdict = self.verdict().filter(|_| judged);
        [
            Some(self.label.clone()),
            value.map(|value| self.unit.show(value)),
            baseline.map(|baseline| format!("{} ({})", self.unit.show(baseline), self.baseline_name)),
            value.zip(baseline).filter(|(_, baseline)| *baseline > 0.0).map(|(a, b)| format!("{:.2}×", a / b)),
            verdict.map(|(goal, met)| format!("{goal}: {}", if met { "met" } else { "**missed**" })),
            pair(self.medians(|sample| sample.broker_us), |us| format!("{} µs", figure(us))),
            pair(self.medians(|sample| sample.client_percent), |percent| format!("{percent:.0}%")),
        ]
    }

    /// For someone who is watching the run.
    pub fn line(&self) -> String {
        let [_, value, baseline, ratio, _, broker, client] = self.cells(false);
        let cost = broker.zip(client).map(|(broker, client)| format!("broker {broker} a message, client {client}"));
        let figures: Vec<_> = [value, baseline, ratio, cost].into_iter().flatten().collect();
        format!("{}: {}", self.label, figures.join("; "))
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// About three significant digits, and every whole one.
pub(super) fn figure(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => thousands(value.round() as u64),
    }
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
        let rate = |value: f64| Reading::new("Rate", Unit::PerSecond, value).goal(Goal::RatioAtLeast(10.0));
        let mut row = rate(9e6).against("Peer", 150_000.0);
        for (ours, theirs) in [(1_005_000.0, 1.0), (1.0, 125_000.0)] {
            row.merge(rate(ours));
            row.merge(rate(theirs).into_baseline("Peer"));
        }
        let cells: Vec<_> = row.cells(true).into_iter().flatten().collect();
        assert_eq!(cells, ["Rate", "1,005,000/s", "125,000/s (Peer)", "8.04×", "at least 10×: **missed**"]);
    }

    #[test]
    fn slowing_down_is_judged_by_the_inverse_of_the_ratio() {
        let verdict = |ratio| Goal::SlowerAtMost(1.5).judge(Unit::PerSecond, 1.0, ratio);
        assert_eq!(verdict(Some(0.7)), Some(("at most 1.5× slower".into(), true)));
        assert_eq!(verdict(Some(0.6)), Some(("at most 1.5× slower".into(), false)));
        assert_eq!(verdict(None), None);
    }
}
