//! A run as one HTML page, which needs no script and no network.

mod canvas;

use std::collections::BTreeSet;
use std::ops::Range;

use gantry_core::Moment;

use self::canvas::{Bar, Canvas, escape};
use crate::journal::{Band, Journal, Subject, Tally};
use crate::report::{Report, grouped, seconds};
use crate::scenario::{FaultKind, GroupSpec, Mode, Spec};

/// How many colours the style sheet has for a group's members.
const MEMBER_COLORS: usize = 6;

const LEGEND: [(&str, &str); 6] = [
    ("good", "acknowledged or delivered"),
    ("bad", "failed or duplicated"),
    ("process", "process fault"),
    ("network", "network fault"),
    ("disk", "disk fault"),
    ("clock", "clock jump"),
];

pub(crate) fn render(title: &str, spec: &Spec, report: &Report, journal: &Journal) -> String {
    let end = journal.samples.last().map_or(Moment::ZERO, |sample| sample.at);
    let picture = Picture { spec, journal, end, canvas: Canvas::new(end) };
    let (events, chart) = (picture.events(), picture.draw());
    let verdict = match &report.violation {
        None => r#"<b class="passed">Passed every check.</b>"#.into(),
        Some(violation) => {
            format!(r#"<b class="failed">Failed {}.</b>"#, escape(&violation.to_string()))
        }
    };
    let (mut figures, mut causes) = (String::new(), Vec::new());
    for (label, figure, note) in report.counts.rows() {
        match label {
            "" => causes.push(format!("{figure} because {note}")),
            _ if report.violation.is_some() => {}
            _ => figures += &format!(r#"<div title="{note}">{label}<b>{figure}</b></div>"#),
        }
    }
    let causes = if causes.is_empty() {
        String::new()
    } else {
        format!("Duplicates: {}.", causes.join("; "))
    };
    let legend = LEGEND
        .map(|(class, words)| format!(r#"<span><i class="{class}"></i>{words}</span>"#))
        .concat();
    let (title, style, Report { seed, trace_hash, .. }) =
        (escape(title), include_str!("page.css"), report);
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Gantry simulation: {title}</title>
<style>{style}</style>
<h1>Gantry simulation: {title}</h1>
<p>{verdict} Seed {seed}, trace {trace_hash}.</p>
<div class="figures">{figures}</div>
<p>{causes}</p>
<div class="chart">{chart}</div>
<p class="legend">{legend}<span>Shaded: a single node is down. Dashed: the load and all faults end.</span></p>
<h2>What happened</h2>
<table>{events}</table>
</html>
"#
    )
}

struct Picture<'a> {
    spec: &'a Spec,
    journal: &'a Journal,
    end: Moment,
    canvas: Canvas,
}

impl<'a> Picture<'a> {
    fn draw(mut self) -> String {
        let spec = self.spec;
        self.broker();
        // The operator is client 0, and has no lane.
        let mut clients = spec.client_names().zip(1..);
        self.canvas.heading("Producers");
        for (name, client) in clients.by_ref().take(spec.producers.len()) {
            self.client(&name, client, None);
        }
        for (index, group) in spec.groups.iter().enumerate() {
            let members: Vec<_> = clients.by_ref().take(group.consumers as usize).collect();
            self.group(index, group, &members);
        }
        for (index, (name, client)) in clients.enumerate() {
            if index == 0 {
                self.canvas.heading("Tools");
            }
            self.client(&name, client, None);
        }
        let outages = self.bands(None).filter(|band| band.subject == Subject::Unavailable);
        let outages: Vec<_> = outages.map(|band| self.span(band)).collect();
        self.canvas.finish(outages.into_iter(), Moment::ZERO + spec.duration.0)
    }

    fn broker(&mut self) {
        self.canvas.row("broker", None, 18.0);
        // A cluster is neither up nor down as a whole, so its row has only the faults.
        if self.spec.broker.nodes == 1 {
            let (class, label, tooltip) = ("up".into(), String::new(), "serving".into());
            self.canvas.bar(&Bar { span: Moment::ZERO..self.end, class, label, tooltip }, 0.0);
        }
        for band in self.bands(None).filter(|band| band.subject == Subject::Unavailable) {
            self.canvas.bar(&self.bar(band, "down", "down", "down or recovering"), 0.0);
        }
        self.incidents(None);
    }

    fn group(&mut self, index: usize, group: &GroupSpec, members: &[(String, usize)]) {
        let GroupSpec { name, topic, mode, .. } = group;
        self.canvas.heading(&format!("Group {name} on {topic}, {mode}"));
        let color = |number: usize| format!("member{}", number % MEMBER_COLORS);
        let mut tenures = Vec::new();
        for (number, (name, client)) in members.iter().enumerate() {
            self.client(name, *client, Some(&color(number)));
            for band in self.bands(Some(*client)) {
                if let Subject::Reads(queue) = band.subject {
                    tenures.push((queue, self.bar(band, &color(number), name, name)));
                }
            }
        }
        // Members that broadcast all read every queue.
        tenures.retain(|_| *mode != Mode::Broadcast);
        tenures.sort_by_key(|(_, bar)| bar.span.start);
        for queue in tenures.iter().map(|&(queue, _)| queue).collect::<BTreeSet<_>>() {
            let bars = tenures.extract_if(.., |(it, _)| *it == queue).map(|(_, bar)| bar);
            self.canvas.owners(&format!("queue {queue}"), bars.collect());
        }
        let lag = self.journal.samples.iter().map(|sample| (sample.at, sample.backlog[index]));
        let top = lag.clone().map(|(_, count)| count).max().unwrap_or(0);
        self.canvas.row("lag", None, 48.0);
        self.canvas.area("lag", lag.map(|(at, count)| (at, count as f64)), top as f64);
        self.canvas.scale(&grouped(top));
    }

    fn client(&mut self, name: &str, client: usize, swatch: Option<&str>) {
        let rates = |count: fn(Tally) -> u64| {
            self.journal.samples.array_windows().map(move |[before, after]| {
                let gained = count(after.tallies[client]) - count(before.tallies[client]);
                (after.at, gained as f64 / (after.at - before.at).as_secs_f64().max(0.001))
            })
        };
        let mut busy: Vec<_> =
            rates(|it| it.good + it.bad).map(|it| it.1).filter(|&it| it > 0.0).collect();
        busy.sort_by(f64::total_cmp);
        // The burst after an outage would flatten all else, so it is cut off.
        let top = busy.get(busy.len() / 2).map_or(1.0, |median| median * 2.5);
        self.canvas.row(name, swatch, 22.0);
        self.canvas.area("good", rates(|it| it.good + it.bad), top);
        self.canvas.area("bad", rates(|it| it.bad), top);
        self.incidents(Some(client));
    }

    /// The faults and exits of one lane, in rows of their own.
    fn incidents(&mut self, client: Option<usize>) {
        let bar = |band: &Band| match &band.subject {
            Subject::Fault(_, kind) => {
                Some(self.bar(band, family(*kind), &kind.to_string(), &self.words(band)?))
            }
            Subject::Exit(words) => Some(self.bar(band, "down", "exit", words)),
            Subject::Unavailable | Subject::Reads(_) => None,
        };
        let bars: Vec<_> = self.bands(client).filter_map(bar).collect();
        self.canvas.bars(bars);
    }

    fn events(&self) -> String {
        let row = |band: &Band| {
            Some(format!("<tr><td>{}<td>{}\n", stamp(band.from), escape(&self.words(band)?)))
        };
        let rows: String = self.journal.bands.iter().filter_map(row).collect();
        if rows.is_empty() { "<tr><td>No fault struck.".into() } else { rows }
    }

    fn words(&self, band: &Band) -> Option<String> {
        match &band.subject {
            Subject::Fault(index, _) => Some(self.spec.faults[*index].to_string()),
            Subject::Exit(words) => Some(format!("broker stops: {words}")),
            Subject::Unavailable | Subject::Reads(_) => None,
        }
    }

    fn bands(&self, client: Option<usize>) -> impl Iterator<Item = &'a Band> + use<'a> {
        let end = self.end;
        self.journal.bands.iter().filter(move |band| band.client == client && band.from < end)
    }

    fn span(&self, band: &Band) -> Range<Moment> {
        band.from..band.to.map_or(self.end, |to| to.min(self.end))
    }

    fn bar(&self, band: &Band, class: &str, label: &str, words: &str) -> Bar {
        let span = self.span(band);
        let tooltip = format!("{words}\n{} to {}", stamp(span.start), stamp(span.end));
        Bar { span, class: class.into(), label: label.into(), tooltip }
    }
}

fn stamp(at: Moment) -> String {
    seconds(at.elapsed().as_millis() as u64)
}

fn family(kind: FaultKind) -> &'static str {
    use FaultKind::*;
    match kind {
        Kill | PowerCut | Stop | Freeze | AddNode | RemoveNode | Grow => "process",
        Partition | Reset | SlowNetwork | Isolate => "network",
        SlowDisk | DiskFull | ReadError | WriteError | SyncError | BitFlip | LoseIndex
        | LoseDisk => "disk",
        ClockForward | ClockBack => "clock",
    }
}
