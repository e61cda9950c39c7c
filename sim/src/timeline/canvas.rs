//! An SVG picture that grows downward, row by row, with time running to the right.

use std::ops::Range;
use std::time::Duration;

use gantry_core::Moment;

const WIDTH: f64 = 1200.0;
const LEFT: f64 = 150.0;
const RIGHT: f64 = WIDTH - 14.0;
const AXIS_HEIGHT: f64 = 24.0;

/// About how wide a letter inside a bar is.
const LETTER: f64 = 6.6;

/// Text as it must be written inside HTML or SVG.
pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A labelled stretch of time.
#[derive(Clone)]
pub(super) struct Bar {
    pub(super) span: Range<Moment>,
    pub(super) class: String,
    pub(super) label: String,
    pub(super) tooltip: String,
}

pub(super) struct Canvas {
    end: Moment,
    /// The top and the height of the last row.
    y: f64,
    height: f64,
    rows: String,
    marks: String,
}

impl Canvas {
    pub(super) fn new(end: Moment) -> Self {
        Self { end, y: AXIS_HEIGHT, height: 0.0, rows: String::new(), marks: String::new() }
    }

    pub(super) fn heading(&mut self, text: &str) {
        self.advance(8.0, 20.0);
        self.text(0.0, "heading", text);
    }

    /// Starts a row, with a swatch of the class before its label.
    pub(super) fn row(&mut self, label: &str, swatch: Option<&str>, height: f64) {
        self.advance(3.0, height);
        let (y, width) = (self.y, RIGHT - LEFT);
        self.rows += &format!(
            r#"<rect class="lane" x="{LEFT}" y="{y}" width="{width}" height="{height}"/>"#
        );
        if let Some(class) = swatch {
            let y = y + height / 2.0 - 5.0;
            self.rows +=
                &format!(r#"<rect class="{class}" y="{y}" width="10" height="10" rx="2"/>"#);
        }
        // Names differ at their ends, so a long one loses its start.
        let cut = label.chars().count().saturating_sub(17);
        let shown: String = "…".chars().take(cut).chain(label.chars().skip(cut)).collect();
        self.text(16.0, "", &shown);
    }

    /// Draws bars into as many rows as it takes to keep them apart.
    pub(super) fn bars(&mut self, bars: Vec<Bar>) {
        let mut rows: Vec<Vec<Bar>> = Vec::new();
        for bar in bars {
            let is_free = |row: &&mut Vec<Bar>| {
                row.last().is_none_or(|last| self.right_edge(last) <= self.x(bar.span.start) + 1.0)
            };
            match rows.iter_mut().find(is_free) {
                Some(row) => row.push(bar),
                None => rows.push(vec![bar]),
            }
        }
        for row in rows {
            self.advance(2.0, 15.0);
            let next_starts: Vec<_> = row.iter().skip(1).map(|it| self.x(it.span.start)).collect();
            for (bar, room_until) in row.iter().zip(next_starts.into_iter().chain([RIGHT])) {
                self.bar(bar, room_until);
            }
        }
    }

    /// Draws bars into one row. One that begins before another has ended covers only half of it.
    pub(super) fn owners(&mut self, label: &str, bars: Vec<Bar>) {
        self.row(label, None, 15.0);
        bars.iter().for_each(|bar| self.bar(bar, 0.0));
        let whole = (self.y, self.height);
        (self.y, self.height) = (self.y + self.height / 2.0, self.height / 2.0);
        for (index, earlier) in bars.iter().enumerate() {
            for later in bars[index + 1..].iter().take_while(|it| it.span.start < earlier.span.end)
            {
                let span = later.span.start..earlier.span.end.min(later.span.end);
                if self.x(span.end) - self.x(span.start) > 3.0 {
                    self.bar(&Bar { span, label: String::new(), ..earlier.clone() }, 0.0);
                }
            }
        }
        (self.y, self.height) = whole;
    }

    /// Draws a bar in the last row. A label that does not fit goes after it, if there is room.
    pub(super) fn bar(&mut self, bar: &Bar, room_until: f64) {
        let (x, Self { y, height, .. }) = (self.x(bar.span.start), &*self);
        let width = self.right_edge(bar) - x;
        self.marks += &format!(
            r#"<rect class="{}" x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" rx="2"><title>{}</title></rect>"#,
            bar.class,
            escape(&bar.tooltip)
        );
        let needed = bar.label.len() as f64 * LETTER + 8.0;
        if needed < width {
            self.text(x + 4.0, "inside", &bar.label);
        } else if x + width + needed < room_until {
            self.text(x + width + 4.0, "faint", &bar.label);
        }
    }

    /// Fills the last row from below, up to each value as a share of `top`, until its time.
    pub(super) fn area(
        &mut self,
        class: &str,
        points: impl Iterator<Item = (Moment, f64)>,
        top: f64,
    ) {
        let base = self.y + self.height;
        let level = |value: f64| match value {
            0.0 => base,
            _ => base - (self.height * value / top).clamp(1.5, self.height),
        };
        let steps: String =
            points.map(|(at, value)| format!("V{:.1}H{:.1}", level(value), self.x(at))).collect();
        self.marks += &format!(r#"<path class="{class}" d="M{LEFT} {base}{steps}V{base}Z"/>"#);
    }

    /// Says at the left edge of the last row's plot what its top stands for.
    pub(super) fn scale(&mut self, text: &str) {
        let (x, y, text) = (LEFT - 5.0, self.y + 6.0, escape(text));
        self.marks += &format!(r#"<text class="faint end" x="{x}" y="{y}">{text}</text>"#);
    }

    /// Adds the axis, shades the `outages` across all rows, and marks where the load ended.
    pub(super) fn finish(
        self,
        outages: impl Iterator<Item = Range<Moment>>,
        load_end: Moment,
    ) -> String {
        let bottom = self.y + self.height;
        let line = |class: &str, at| {
            let x = self.x(at);
            format!(
                r#"<line class="{class}" x1="{x:.1}" x2="{x:.1}" y1="{AXIS_HEIGHT}" y2="{bottom}"/>"#
            )
        };
        let units = [(1, "s"), (60, "min"), (3600, "h"), (86_400, "d")].into_iter();
        let mut steps = units.flat_map(|unit| [1, 2, 5, 10, 20].map(|count| (count, unit)));
        let total = self.end.elapsed().as_secs();
        let (count, (secs, unit)) = steps
            .find(|(count, (secs, _))| total / (count * secs) < 15)
            .unwrap_or((100, (86_400, "d")));
        let mut grid = String::new();
        for tick in 0..=total / (count * secs) {
            let at = Moment::ZERO + Duration::from_secs(tick * count * secs);
            let (x, number) = (self.x(at), tick * count);
            grid += &line("", at);
            grid +=
                &format!(r#"<text class="faint middle" x="{x:.1}" y="12">{number} {unit}</text>"#);
        }
        for outage in outages {
            let (x, height) = (self.x(outage.start), bottom - AXIS_HEIGHT);
            let width = self.x(outage.end) - x;
            grid += &format!(
                r#"<rect class="shade" x="{x:.1}" y="{AXIS_HEIGHT}" width="{width:.1}" height="{height}"/>"#
            );
        }
        let (marker, Self { rows, marks, .. }) = (line("marker", load_end), &self);
        let height = bottom + 4.0;
        format!(
            r#"<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="The run over time">{rows}{grid}{marks}{marker}</svg>"#
        )
    }

    fn advance(&mut self, gap: f64, height: f64) {
        (self.y, self.height) = (self.y + self.height + gap, height);
    }

    fn x(&self, at: Moment) -> f64 {
        LEFT + (RIGHT - LEFT) * at.elapsed().div_duration_f64(self.end.elapsed()).min(1.0)
    }

    /// Even an instant gets a bar that can be seen.
    fn right_edge(&self, bar: &Bar) -> f64 {
        self.x(bar.span.end).max(self.x(bar.span.start) + 3.0)
    }

    fn text(&mut self, x: f64, class: &str, text: &str) {
        let (y, text) = (self.y + self.height / 2.0, escape(text));
        self.marks += &format!(r#"<text class="{class}" x="{x:.1}" y="{y}">{text}</text>"#);
    }
}
