//! Charts as SVG, for a page or as files of their own. They follow the reader's colour scheme.

use bytesize::ByteSize;
use gantry_bench::Spread;

use super::page::markup;
use super::print::{count, span};

const WIDTH: f64 = 534.0;
const MARGIN: f64 = 16.0;
/// Where the drawing starts, below the title.
const TOP: f64 = 46.0;
const ROW: f64 = 26.0;
const PLOT_HEIGHT: f64 = 220.0;
/// A generous width for a letter, since the reader's font is not known.
const LETTER: f64 = 7.0;

/// These show on white and on black. Lines differ in their dashes too, for the colour-blind.
const COLOURS: [&str; 8] =
    ["#3b82e0", "#e08a1e", "#1fa67a", "#c765b0", "#e0524d", "#8a8f99", "#4fb8d8", "#a39a2a"];
const DASHES: [&str; 5] = ["none", "7 3", "2 3", "9 3 2 3", "13 4"];

/// How a figure is written.
#[derive(Debug, Clone, Copy)]
pub(super) enum Unit {
    Count,
    Micros,
    Bytes,
    /// A plain number with about three digits.
    Ratio,
}

impl Unit {
    pub(super) fn show(self, figure: f64) -> String {
        match (self, figure) {
            (Self::Count, _) | (Self::Ratio, 100.0..) => count(figure),
            (Self::Micros, _) => span(figure),
            (Self::Bytes, _) => ByteSize(figure as u64).display().si().to_string(),
            (Self::Ratio, ..1.0) => format!("{figure:.3}"),
            (Self::Ratio, _) => format!("{figure:.2}"),
        }
    }

    /// A round figure, without the zeros after its point.
    fn tick(self, figure: f64) -> String {
        let shown = self.show(figure);
        let (number, unit) = shown.split_at(shown.find(' ').unwrap_or(shown.len()));
        match number.contains('.') {
            true => format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.')),
            false => shown,
        }
    }

    fn with_range(self, Spread { min, median, max }: Spread) -> String {
        format!("{} ({} to {})", self.show(median), self.show(min), self.show(max))
    }
}

/// A median, with a whisker from the lowest run to the highest.
#[derive(Debug)]
pub(super) struct Bar {
    pub(super) label: String,
    /// Give a contender the same one in every chart.
    pub(super) colour: usize,
    pub(super) spread: Spread,
}

/// Medians that are joined, each with a whisker.
#[derive(Debug)]
pub(super) struct Line {
    pub(super) label: String,
    pub(super) colour: usize,
    /// From left to right.
    pub(super) points: Vec<(f64, Spread)>,
}

#[derive(Debug)]
pub(super) struct Chart {
    pub(super) title: String,
    height: f64,
    drawing: String,
}

impl Chart {
    /// Bars that start at zero.
    pub(super) fn bars(title: &str, unit: Unit, bars: Vec<Bar>) -> Self {
        let left = MARGIN + widest(bars.iter().map(|bar| &bar.label)).min(WIDTH / 2.0) + 4.0;
        let right = WIDTH - MARGIN - widest(bars.iter().map(|bar| unit.show(bar.spread.median)));
        let highest = bars.iter().map(|bar| bar.spread.max).fold(f64::MIN_POSITIVE, f64::max);
        let x = |figure: f64| left + figure / highest * (right - 12.0 - left);

        let mut drawing = String::new();
        for (row, Bar { label, colour, spread }) in bars.iter().enumerate() {
            let y = TOP + (row as f64 + 0.5) * ROW - 4.0;
            drawing += &text((MARGIN, y), "start", "", label);
            drawing += &format!(
                r#"<rect x="{left:.1}" y="{:.1}" width="{:.1}" height="16" rx="2" fill="{}">{}</rect>"#,
                y - 8.0,
                x(spread.median) - left,
                COLOURS[colour % COLOURS.len()],
                tooltip(&unit.with_range(*spread)),
            );
            if spread.min < spread.max {
                let (from, to) = (x(spread.min), x(spread.max));
                drawing += &format!(
                    r#"<path class="range" d="M{from:.1} {y}H{to:.1}m0 -4v8M{from:.1} {y}m0 -4v8"/>"#
                );
            }
            drawing += &text((WIDTH - MARGIN, y), "end", "", &unit.show(spread.median));
        }
        Self { title: title.into(), height: TOP + bars.len() as f64 * ROW + 8.0, drawing }
    }

    /// Lines over a count that starts at zero. Heights are logarithmic, so a point whose median
    /// is zero is left out.
    pub(super) fn lines(title: &str, across: &str, unit: Unit, mut lines: Vec<Line>) -> Self {
        lines.iter_mut().for_each(|line| line.points.retain(|(_, spread)| spread.median > 0.0));
        let points = || lines.iter().flat_map(|line| &line.points);
        let x_ticks = even_ticks(points().map(|(x, _)| *x).fold(0.0, f64::max));
        let y_ticks = logarithmic_ticks(
            points()
                .flat_map(|(_, it)| [it.min, it.median])
                .filter(|it| *it > 0.0)
                .reduce(f64::min)
                .unwrap_or(1.0),
            points().map(|(_, it)| it.max).reduce(f64::max).unwrap_or(1.0),
        );
        let left = MARGIN + widest(y_ticks.iter().map(|&tick| unit.tick(tick))) + 8.0;
        let (right, bottom) = (WIDTH - 2.0 * MARGIN, TOP + PLOT_HEIGHT);
        let (low, high) = (y_ticks[0], y_ticks[y_ticks.len() - 1]);
        let x = |figure: f64| left + figure / x_ticks[x_ticks.len() - 1] * (right - left);
        let y =
            |figure: f64| bottom - (figure / low).ln().max(0.0) / (high / low).ln() * PLOT_HEIGHT;

        let mut drawing = String::new();
        for &tick in &y_ticks {
            drawing += &format!(r#"<path class="rule" d="M{left} {:.1}H{right}"/>"#, y(tick));
            drawing += &text((left - 8.0, y(tick)), "end", "faint", &unit.tick(tick));
        }
        for &tick in &x_ticks {
            drawing += &format!(r#"<path class="rule" d="M{:.1} {TOP}V{bottom}"/>"#, x(tick));
            drawing += &text((x(tick), bottom + 14.0), "middle", "faint", &count(tick));
        }
        drawing += &text((left.midpoint(right), bottom + 32.0), "middle", "faint", across);

        let mut key = (MARGIN, bottom + 56.0);
        for (at, Line { label, colour, points }) in lines.iter().enumerate() {
            let (dashes, colour) = (DASHES[colour % DASHES.len()], COLOURS[colour % COLOURS.len()]);
            let pen = format!(r#"stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#);
            // Points at the same count stand a little apart, or their whiskers would hide each other.
            let nudge = 2.0 * at as f64 - (lines.len() - 1) as f64;
            let mut path = String::new();
            for &(figure, spread) in points {
                let [x, min, median, max] =
                    [x(figure) + nudge, y(spread.min), y(spread.median), y(spread.max)];
                path += &format!("{x:.1},{median:.1} ");
                drawing += &format!(
                    r#"<path d="M{x:.1} {min:.1}V{max:.1}" stroke="{colour}" opacity="0.6"/><circle cx="{x:.1}" cy="{median:.1}" r="3.5" fill="{colour}">{}</circle>"#,
                    tooltip(&format!("{label} at {}: {}", count(figure), unit.with_range(spread))),
                );
            }
            drawing += &format!(r#"<polyline points="{path}" fill="none" {pen}/>"#);

            let key_width = widest(lines.iter().map(|line| &line.label)) + 46.0;
            if key.0 > MARGIN && key.0 + key_width > WIDTH {
                key = (MARGIN, key.1 + 20.0);
            }
            drawing += &format!(r#"<path d="M{} {}h28" {pen}/>"#, key.0, key.1);
            drawing += &text((key.0 + 34.0, key.1), "start", "", label);
            key.0 += key_width;
        }
        Self { title: title.into(), height: key.1 + 20.0, drawing }
    }

    pub(super) fn to_svg(&self) -> String {
        let Self { title, height, drawing } = self;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"chart\" role=\"img\" \
             width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\">\n{}\n\
             <style>\n{}</style>\n\
             <rect class=\"card\" x=\"0.5\" y=\"0.5\" width=\"{}\" height=\"{}\" rx=\"6\"/>\n\
             {}{drawing}\n</svg>\n",
            tooltip(title),
            include_str!("chart.css"),
            WIDTH - 1.0,
            height - 1.0,
            text((MARGIN, 22.0), "start", "title", title),
        )
    }
}

fn text((x, y): (f64, f64), anchor: &str, class: &str, words: &str) -> String {
    let words = markup(words);
    format!(
        "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\" class=\"{class}\">{words}</text>\n"
    )
}

fn tooltip(words: &str) -> String {
    format!("<title>{}</title>", markup(words))
}

fn widest(labels: impl Iterator<Item = impl AsRef<str>>) -> f64 {
    labels.map(|label| label.as_ref().chars().count()).max().unwrap_or(0) as f64 * LETTER
}

/// 1, 2, 5, 10, 20 and so on, from ten to the power of `exponent`.
fn round_figures(exponent: i32) -> impl Iterator<Item = f64> {
    (exponent..f64::MAX_10_EXP).flat_map(|it| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(it)))
}

/// At most five whole steps from zero that reach `highest`.
fn even_ticks(highest: f64) -> Vec<f64> {
    let step = round_figures(0).find(|step| 5.0 * step >= highest).unwrap_or(1.0);
    let steps = (highest / step).ceil().clamp(1.0, 5.0) as u32;
    (0..=steps).map(|at| f64::from(at) * step).collect()
}

/// Two or more round figures that enclose these two. Over a wide range, only powers of ten.
fn logarithmic_ticks(lowest: f64, highest: f64) -> Vec<f64> {
    let every = if highest / lowest > 500.0 { 3 } else { 1 };
    let mut ticks = Vec::new();
    for tick in round_figures(lowest.log10().floor() as i32).step_by(every) {
        if tick <= lowest {
            ticks.clear();
        }
        ticks.push(tick);
        if tick >= highest && ticks.len() > 1 {
            break;
        }
    }
    ticks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_enclose_the_figures() {
        assert_eq!(even_ticks(390e3), [0.0, 100e3, 200e3, 300e3, 400e3]);
        assert_eq!(even_ticks(0.0), [0.0, 1.0]);
        assert_eq!(logarithmic_ticks(230.0, 1800.0), [200.0, 500.0, 1000.0, 2000.0]);
        assert_eq!(logarithmic_ticks(80.0, 90e3), [10.0, 100.0, 1e3, 10e3, 100e3]);
        assert_eq!(logarithmic_ticks(5.0, 5.0), [5.0, 10.0]);
        assert_eq!(
            [20.0, 500.0, 10e3].map(|it| Unit::Micros.tick(it)),
            ["20 µs", "500 µs", "10 ms"]
        );
    }

    #[test]
    fn figures_of_zero_and_no_figures_can_be_drawn() {
        let spread = Spread::of(vec![0.0]);
        let line = Line { label: "idle".into(), colour: 9, points: vec![(0.0, spread)] };
        for chart in [
            Chart::bars("", Unit::Micros, vec![Bar { label: "idle".into(), colour: 9, spread }]),
            Chart::bars("", Unit::Micros, Vec::new()),
            Chart::lines("", "", Unit::Micros, vec![line]),
            Chart::lines("", "", Unit::Micros, Vec::new()),
        ] {
            assert!(!chart.drawing.contains("NaN") && !chart.drawing.contains("inf"));
        }
    }
}
