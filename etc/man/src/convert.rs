//! The manual's Markdown as roff. A table's rows become tagged paragraphs, which fit a terminal.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use roff::{Inline, Roff, bold, italic, line_break, roman};

use crate::Page;

pub fn page(page: &Page, all: &[Page], markdown: &str) -> String {
    let mut out = Converter { name: page.name, all, ..Converter::default() };
    let (title, source) =
        (page.name.to_uppercase(), concat!("gpulock ", env!("CARGO_PKG_VERSION")));
    out.roff.control("TH", [&title, page.section, "\"\"", source]);
    // Paths and options must not be hyphenated, and cannot be justified.
    out.roff.control("nh", []).control("ad", ["l"]);
    out.roff.control("SH", ["NAME"]).text([roman(format!("{} - {}", page.name, page.summary))]);
    out.roff.control("SH", ["SYNOPSIS"]).text([bold(page.synopsis)]);
    out.roff.control("SH", ["DESCRIPTION"]);
    Parser::new_ext(markdown, Options::ENABLE_TABLES).for_each(|event| out.take(event));

    let others = all.iter().filter(|other| other.name != page.name);
    let mut references: Vec<Inline> =
        others.flat_map(|o| [reference(o), vec![roman(", ")]].concat()).collect();
    references.push(italic("/usr/share/doc/gpulock"));
    out.roff.control("SH", ["SEE ALSO"]).text(references);
    out.roff.render()
}

fn reference(page: &Page) -> Vec<Inline> {
    vec![bold(page.name), roman(format!("({})", page.section))]
}

#[derive(Default)]
struct Converter<'a> {
    name: &'a str,
    all: &'a [Page],
    roff: Roff,
    /// The text of the paragraph, heading or cell that is open.
    inlines: Vec<Inline>,
    /// The next number of the list that is open, if it has numbers.
    number: Option<u64>,
    in_code: bool,
    link: String,
    headings: Vec<String>,
    cells: Vec<Vec<Inline>>,
}

impl Converter<'_> {
    fn take(&mut self, event: Event<'_>) {
        match event {
            Event::Text(text) if self.in_code => {
                for line in text.lines() {
                    self.roff.text([roman(line)]);
                }
            }
            Event::Text(text) => self.inlines.push(roman(&*text)),
            Event::Code(text) => self.inlines.push(bold(&*text)),
            Event::SoftBreak => self.inlines.push(roman(" ")),
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Paragraph => {
                self.roff.control("PP", []);
            }
            Tag::List(first) => self.number = first,
            Tag::Item => {
                let mark = self.number.map_or("\\(bu".into(), |number| format!("{number}."));
                self.number = self.number.map(|number| number + 1);
                self.roff.control("IP", [&mark, "3"]);
            }
            Tag::CodeBlock(_) => {
                self.in_code = true;
                self.roff.control("PP", []).control("RS", ["4"]).control("nf", []);
            }
            Tag::Link { dest_url, .. } => self.link = dest_url.into_string(),
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Paragraph | TagEnd::Item => {
                self.roff.text(std::mem::take(&mut self.inlines));
            }
            TagEnd::Heading(level) => {
                let title = plain(&std::mem::take(&mut self.inlines));
                match level {
                    HeadingLevel::H1 => &mut self.roff,
                    HeadingLevel::H2 => self.roff.control("SH", [&*title.to_uppercase()]),
                    _ => self.roff.control("SS", [&*title]),
                };
            }
            TagEnd::CodeBlock => {
                self.in_code = false;
                self.roff.control("fi", []).control("RE", []);
            }
            TagEnd::Link => self.close_link(),
            TagEnd::TableCell => self.cells.push(std::mem::take(&mut self.inlines)),
            TagEnd::TableHead => {
                self.headings = self.cells.drain(..).map(|cell| plain(&cell)).collect()
            }
            TagEnd::TableRow => self.close_row(),
            _ => {}
        }
    }

    /// Ends a link. If it leads to another manual page, that page's name is added.
    fn close_link(&mut self) {
        let file = self.link.split('#').next().unwrap_or_default();
        let is_section = |page: &&Page| page.source.to_lowercase().replace(' ', "-") == self.link;
        let is_in_file = |page: &&Page| !file.is_empty() && page.source.starts_with(file);
        let pages = || self.all.iter();
        let other = pages().find(is_section).or(pages().find(|it| it.source == file));
        if let Some(other) = other.or(pages().find(is_in_file)).filter(|it| it.name != self.name) {
            self.inlines.extend([vec![roman(" [")], reference(other), vec![roman("]")]].concat());
        }
    }

    /// Writes a table's row as a paragraph whose tag is the first cell. Where there are several
    /// more cells, their headings tell them apart.
    fn close_row(&mut self) {
        let mut cells = std::mem::take(&mut self.cells).into_iter().zip(&self.headings);
        self.roff.control("TP", []).text(cells.next().map(|(tag, _)| tag).unwrap_or_default());
        let mut body = Vec::new();
        for (cell, heading) in cells.filter(|(cell, _)| !cell.is_empty()) {
            body.extend((!body.is_empty()).then(line_break));
            if self.headings.len() > 2 && !heading.is_empty() {
                body.push(roman(format!("{heading}: ")));
            }
            body.extend(cell);
        }
        self.roff.text(body);
    }
}

fn plain(inlines: &[Inline]) -> String {
    let text = |inline: &Inline| match inline {
        Inline::Roman(text) | Inline::Bold(text) | Inline::Italic(text) => text.clone(),
        Inline::LineBreak => " ".into(),
    };
    inlines.iter().map(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PAGES;

    #[test]
    fn tables_links_and_code_are_converted() {
        let markdown = "# Title\n\n## Use\n\nSee [holds](sharing.md#holds).\n\n\
                        | File | Reads | Accepts |\n|---|---|---|\n| `a` | one | |\n\n```\n.hidden --x\n```\n";
        let roff = page(&PAGES[0], PAGES, markdown);
        assert!(!roff.contains("Title") && !roff.contains("Accepts"), "{roff}");
        for part in [
            ".SH USE\n.PP\nSee holds [\\fBgpulock\\-holds\\fR(7)].\n",
            ".TP\n\\fBa\\fR\nReads: one\n",
            ".nf\n\\&.hidden \\-\\-x\n.fi\n",
        ] {
            assert!(roff.contains(part), "{part:?} is not in:\n{roff}");
        }
    }
}
