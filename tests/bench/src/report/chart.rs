//! An SVG of how many times better than RabbitMQ each figure is, against its goal.

use super::reading::figure;
use super::{Goal, PEER, Reading};

const WIDTH: f64 = 880.0;
const MARGIN: f64 = 24.0;
const PLOT_LEFT: f64 = 290.0;
const PLOT_RIGHT: f64 = 680.0;
const PLOT_TOP: f64 = 84.0;
const ROW_HEIGHT: f64 = 38.0;
const BAR_HEIGHT: f64 = 16.0;
const LINE_HEIGHT: f64 = 17.0;
const TICKS: [f64; 16] = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1., 2., 5., 10., 20., 50., 100., 200., 500., 1000.];

/// It brings its own background, since a page's theme need not be the one that the browser prefers.
const STYLE: &str = "
text { font: 13px system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 17px; font-weight: 600 } .strong { font-weight: 600 } .note { font-size: 11.5px; fill: #59636e }
.card { fill: #fff; stroke: #d1d9e0 } .grid { stroke: #e4e8ec } .even { stroke: #59636e }
.met { fill: #3584d6 } .missed { fill: #e08a1e } .goal { stroke: #1f2328; stroke-width: 2.5 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9ba5b0 } .card { fill: #0d1117; stroke: #3d444d }
  .grid { stroke: #262c36 } .even { stroke: #9ba5b0 } .goal { stroke: #e6edf3 }
}
";

struct Bar {
    label: String,
    figures: String,
    /// Both are turned so that more is better.
    times: f64,
    goal: f64,
    goal_in_words: String,
    met: bool,
}

impl Bar {
    fn of(reading: &Reading) -> Option<Self> {
        let [ours, theirs] = reading.medians(|sample| Some(sample.value));
        let (ours, theirs) = ours.zip(theirs).filter(|_| reading.baseline_name == PEER)?;
        let (times, goal) = match reading.goal? {
            Goal::RatioAtLeast(least) => (ours / theirs, least),
            Goal::SlowerAtMost(most) => (ours / theirs, 1.0 / most),
            Goal::RatioAtMost(most) => (theirs / ours, 1.0 / most),
            Goal::Under(limit) => (theirs / ours, theirs / limit),
            Goal::Zero => return None,
        };
        let figures = format!("{} against {}", reading.unit.show(ours), reading.unit.show(theirs));
        let goal_in_words = match reading.goal? {
            Goal::Under(limit) => reading.unit.show(limit),
            _ => format!("{}×", (goal * 10.0).round() / 10.0),
        };
        Some(Self { label: reading.label.clone(), figures, times, goal, goal_in_words, met: reading.verdict()?.1 })
    }

    fn draw(&self, axis: &Axis, middle: f64) -> String {
        let (even, end) = (axis.x(1.0), axis.x(self.times));
        let goal = format!("goal {}", self.goal_in_words) + if self.met { "" } else { ", missed" };
        [
            text("", MARGIN, middle - 2.0, &self.label),
            text("note", MARGIN, middle + 12.0, &self.figures),
            block(if self.met { "met" } else { "missed" }, even.min(end), middle, (end - even).abs().max(1.0)),
            upright("goal", axis.x(self.goal), middle - BAR_HEIGHT * 0.8, middle + BAR_HEIGHT * 0.8),
            text("strong", PLOT_RIGHT + 16.0, middle + 4.5, &format!("{}×", figure(self.times))),
            text("note", PLOT_RIGHT + 66.0, middle + 4.5, &goal),
        ]
        .concat()
    }
}

/// Logarithmic, from one tick to another.
struct Axis {
    least: f64,
    most: f64,
}

impl Axis {
    fn around(bars: &[Bar]) -> Self {
        let values = || bars.iter().flat_map(|bar| [bar.times, bar.goal]);
        let (least, most) = (values().fold(1.0, f64::min), values().fold(2.0, f64::max));
        Self {
            least: TICKS.into_iter().rfind(|&tick| tick <= least).unwrap_or(TICKS[0]),
            most: TICKS.into_iter().find(|&tick| tick >= most).unwrap_or(TICKS[TICKS.len() - 1]),
        }
    }

    fn x(&self, times: f64) -> f64 {
        let share = (times / self.least).log(self.most / self.least).clamp(0.0, 1.0);
        PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT)
    }

    fn draw(&self, bottom: f64) -> String {
        let tick = |tick: f64| {
            let (x, y) = (self.x(tick), bottom + LINE_HEIGHT);
            let line = upright(if tick == 1.0 { "even" } else { "grid" }, x, PLOT_TOP, bottom);
            format!("{line}<text class='note' x='{x:.1}' y='{y}' text-anchor='middle'>{tick}×</text>\n")
        };
        TICKS.into_iter().filter(|tick| (self.least..=self.most).contains(tick)).map(tick).collect()
    }
}

/// `None` if nothing was compared with RabbitMQ.
pub fn draw<'a>(readings: impl Iterator<Item = &'a Reading>, notes: &[String]) -> Option<String> {
    let bars = Some(readings.filter_map(Bar::of).collect::<Vec<_>>()).filter(|bars| !bars.is_empty())?;
    let (axis, bottom) = (Axis::around(&bars), PLOT_TOP + ROW_HEIGHT * bars.len() as f64);
    let note_y = |line: usize| bottom + 48.0 + LINE_HEIGHT * line as f64;
    let (height, title) = (note_y(notes.len()), format!("Moorline against {PEER}: how many times better"));

    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' role='img'>\n\
         <title>{title}</title>\n<style>{STYLE}</style>\n\
         <rect class='card' x='0.5' y='0.5' width='{}' height='{}' rx='8'/>\n",
        WIDTH - 1.0,
        height - 1.0,
    );
    svg += &text("title", MARGIN, 38.0, &title);
    svg += &text("note", MARGIN, 60.0, "A higher rate, a shorter wait or less memory. The scale is logarithmic.");
    svg += &legend(56.0);
    svg += &axis.draw(bottom);
    svg.extend(bars.iter().enumerate().map(|(row, bar)| bar.draw(&axis, PLOT_TOP + ROW_HEIGHT * (row as f64 + 0.5))));
    svg.extend(notes.iter().enumerate().map(|(line, note)| text("note", MARGIN, note_y(line), note)));
    Some(svg + "</svg>\n")
}

fn legend(middle: f64) -> String {
    let (left, baseline) = (PLOT_RIGHT - 40.0, middle + 4.0);
    [
        upright("goal", left, middle - BAR_HEIGHT / 2.0, middle + BAR_HEIGHT / 2.0),
        text("note", left + 8.0, baseline, "goal"),
        block("met", left + 52.0, middle, BAR_HEIGHT),
        text("note", left + 74.0, baseline, "met"),
        block("missed", left + 116.0, middle, BAR_HEIGHT),
        text("note", left + 138.0, baseline, "missed"),
    ]
    .concat()
}

fn text(class: &str, x: f64, y: f64, words: &str) -> String {
    format!("<text class='{class}' x='{x}' y='{y}'>{}</text>\n", words.replace('&', "&amp;").replace('<', "&lt;"))
}

fn block(class: &str, x: f64, middle: f64, width: f64) -> String {
    let y = middle - BAR_HEIGHT / 2.0;
    format!("<rect class='{class}' x='{x:.1}' y='{y}' width='{width:.1}' height='{BAR_HEIGHT}' rx='2'/>\n")
}

fn upright(class: &str, x: f64, top: f64, bottom: f64) -> String {
    format!("<path class='{class}' d='M{x:.1} {top:.1}V{bottom:.1}'/>\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Unit;

    #[test]
    fn where_less_is_better_the_ratio_and_its_goal_are_turned_over() {
        let bar = |goal| {
            let bar = Bar::of(&Reading::new("Memory", Unit::Mebibytes, 25.0).against(PEER, 100.0).goal(goal)).unwrap();
            (bar.times, bar.goal, bar.met)
        };
        assert_eq!(bar(Goal::Under(20.0)), (4.0, 5.0, false));
        assert_eq!(bar(Goal::RatioAtMost(0.5)), (4.0, 2.0, true));
        assert_eq!(bar(Goal::RatioAtLeast(2.0)), (0.25, 2.0, false));
    }
}
