//! A report that is put together once, and shown on a terminal or as a web page.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use comfy_table::{CellAlignment, Table, presets};

use super::chart::Chart;
use crate::harmless::steers_display;

/// Whatever is added is plain text, and is escaped for the place where it is shown.
#[derive(Debug)]
pub(super) struct Page {
    title: String,
    summary: Vec<String>,
    blocks: Vec<Block>,
}

#[derive(Debug)]
enum Block {
    Heading(String),
    Text(String),
    Command(String),
    /// The first row has the titles. The columns after `text_columns` hold figures.
    Table {
        text_columns: usize,
        rows: Vec<Vec<String>>,
    },
    Charts(Vec<Chart>),
}

impl Page {
    pub(super) fn new(title: &str) -> Self {
        Self { title: title.into(), summary: Vec::new(), blocks: Vec::new() }
    }

    /// A line for the top of the web page. A terminal, where the end is what one sees, leaves it out.
    pub(super) fn summary(&mut self, text: impl Into<String>) {
        self.summary.push(text.into());
    }

    pub(super) fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub(super) fn text(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Text(text.into()));
    }

    /// A line for the reader to copy.
    pub(super) fn command(&mut self, line: impl Into<String>) {
        self.blocks.push(Block::Command(line.into()));
    }

    /// The columns after the first `text_columns` are aligned as figures.
    pub(super) fn table(&mut self, titles: &[&str], text_columns: usize, rows: Vec<Vec<String>>) {
        let titles = titles.iter().map(ToString::to_string).collect();
        let rows = [titles].into_iter().chain(rows).collect();
        self.blocks.push(Block::Table { text_columns, rows });
    }

    /// Charts that follow one another stand side by side. A terminal shows none.
    pub(super) fn chart(&mut self, chart: Chart) {
        match self.blocks.last_mut() {
            Some(Block::Charts(charts)) => charts.push(chart),
            _ => self.blocks.push(Block::Charts(vec![chart])),
        }
    }

    pub(super) fn to_text(&self) -> String {
        let mut out = String::new();
        for block in &self.blocks {
            out += &match block {
                Block::Heading(text) => format!("\n{}\n", printable(text)),
                Block::Text(text) => format!("{}\n", printable(text)),
                Block::Command(line) => format!("\n    {}\n", printable(line)),
                Block::Table { text_columns, rows } => text_table(*text_columns, rows),
                Block::Charts(_) => continue,
            };
        }
        out.replace("\n\n\n", "\n\n")
    }

    /// One file that loads nothing else and runs no script.
    fn to_html(&self) -> String {
        let (mut links, mut body) = (String::new(), String::new());
        for (at, block) in self.blocks.iter().enumerate() {
            body += &match block {
                Block::Heading(text) => {
                    let brief = markup(text.split([',', ':']).next().unwrap_or_default());
                    links += &format!("<a href=\"#part-{at}\">{brief}</a>\n");
                    format!("<h2 id=\"part-{at}\">{}</h2>\n", markup(text))
                }
                Block::Text(text) => paragraph(text),
                Block::Command(line) => format!("<pre>{}</pre>\n", markup(line)),
                Block::Table { text_columns, rows } => html_table(*text_columns, rows),
                Block::Charts(charts) => {
                    let charts: String = charts.iter().map(Chart::to_svg).collect();
                    format!("<div class=\"charts\">\n{charts}</div>\n")
                }
            };
        }
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n\
             <h1>{title}</h1>\n<header>{summary}</header>\n<nav>\n{links}</nav>\n{body}</html>\n",
            title = markup(&self.title),
            summary = self.summary.iter().map(|it| paragraph(it)).collect::<String>(),
            style = include_str!("page.css"),
        )
    }

    /// Writes `name.html`, `name.json` and an SVG file for each chart, and returns the first's path.
    pub(super) fn save(&self, dir: &Path, name: &str, json: &str) -> anyhow::Result<PathBuf> {
        make_dir(dir)?;
        let write = |file: String, content: &str| {
            let path = dir.join(file);
            fs::write(&path, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
            anyhow::Ok(path)
        };
        write(format!("{name}.json"), json)?;
        for block in &self.blocks {
            let Block::Charts(charts) = block else { continue };
            for chart in charts {
                write(format!("{name}-{}.svg", slug(&chart.title)), &chart.to_svg())?;
            }
        }
        write(format!("{name}.html"), &self.to_html())
    }
}

/// Makes the directory for a page. Called before measuring, it spares a long run that ends in an error.
pub(super) fn make_dir(dir: &Path) -> anyhow::Result<()> {
    (fs::create_dir_all(dir)
        .and_then(|()| Ok(rustix::fs::access(dir, rustix::fs::Access::WRITE_OK)?)))
    .with_context(|| format!("cannot write in the directory {}", dir.display()))
}

/// Text for the inside of an HTML or SVG element.
pub(super) fn markup(text: &str) -> String {
    html_escape::encode_text(&printable(text)).into()
}

/// A terminal obeys control characters, and XML forbids most of them.
fn printable(text: &str) -> String {
    let mut out = String::new();
    for letter in text.chars() {
        if steers_display(letter) { out.extend(letter.escape_default()) } else { out.push(letter) }
    }
    out
}

fn paragraph(text: &str) -> String {
    format!("<p>{}</p>\n", markup(text))
}

fn slug(title: &str) -> String {
    let words = title.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

fn text_table(text_columns: usize, rows: &[Vec<String>]) -> String {
    let mut rows =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>());
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(rows.next().unwrap_or_default());
    for column in table.add_rows(rows).column_iter_mut().skip(text_columns) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    format!("\n{table}\n\n")
}

fn html_table(text_columns: usize, rows: &[Vec<String>]) -> String {
    let mut out = String::from("<div class=\"table\"><table>\n");
    for (at, row) in rows.iter().enumerate() {
        let tag = if at == 0 { "th" } else { "td" };
        out += "<tr>";
        for (column, cell) in row.iter().enumerate() {
            let class = if column < text_columns { "" } else { " class=\"figure\"" };
            out += &format!("<{tag}{class}>{}</{tag}>", markup(cell));
        }
        out += "</tr>\n";
    }
    out + "</table></div>\n"
}

#[cfg(test)]
mod tests {
    use gantry_bench::Spread;

    use super::super::chart::{Bar, Line, Unit};
    use super::*;

    #[test]
    fn text_stays_text_on_a_terminal_on_the_page_and_in_file_names() {
        const TEXT: &str = "../<script>&\x1b[2J";
        let (mut page, spread) = (Page::new(TEXT), Spread::of(vec![1.0]));
        page.summary(TEXT);
        page.heading(TEXT);
        page.text(TEXT);
        page.command(TEXT);
        page.table(&[TEXT], 1, vec![vec![TEXT.into()]]);
        let bar = Bar { label: TEXT.into(), colour: 0, spread };
        page.chart(Chart::bars(TEXT, Unit::Count, vec![bar]));
        let line = Line { label: TEXT.into(), colour: 0, points: vec![(1.0, spread)] };
        page.chart(Chart::lines(TEXT, TEXT, Unit::Count, vec![line]));
        assert_eq!(page.to_text().matches(r"../<script>&\u{1b}[2J").count(), 5);

        let dir = tempfile::tempdir().unwrap();
        page.save(dir.path(), "it", "{}").unwrap();
        for file in ["it.html", "it-script-2j.svg"] {
            let saved = fs::read_to_string(dir.path().join(file)).unwrap();
            assert!(saved.contains(r"../&lt;script&gt;&amp;\u{1b}[2J"));
            assert!(!saved.contains("<script") && !saved.contains('\x1b'));
        }
    }
}
