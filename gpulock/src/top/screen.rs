//! What `gpulock top` shows: the same head and foot around each of its views.

use common::jobs::Job;
use common::outlook::Outlook;
use common::report::Trace;
use common::status::Status;
use formats::offers;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, TableState};

use super::boards::Boards;
use super::text::wrapped;
use super::{timeline, work};

/// What can be had takes at most this many lines.
const OFFER_LINES: usize = 2;

pub struct Data {
    pub status: Status,
    pub traces: Vec<Trace>,
    pub jobs: Vec<Job>,
    pub outlook: Outlook,
}

#[derive(Clone, Copy)]
enum View {
    Boards,
    Timeline,
    Work,
}

pub struct Screen {
    pub data: Data,
    /// Why `data` is not the present.
    pub stale: Option<String>,
    view: View,
    list: TableState,
    /// The other views are text, of which this many lines have scrolled past.
    scrolled: usize,
    colour: bool,
}

impl Screen {
    pub fn new(data: Data, colour: bool) -> Self {
        let list = TableState::new().with_selected(0);
        Screen { data, stale: None, view: View::Boards, list, scrolled: 0, colour }
    }

    pub fn next_view(&mut self) {
        (self.scrolled, self.view) = match self.view {
            View::Boards => (0, View::Timeline),
            View::Timeline => (0, View::Work),
            View::Work => (0, View::Boards),
        };
    }

    /// Selects another board, or scrolls.
    pub fn step(&mut self, step: isize) {
        let moved = self.list.selected().unwrap_or(0).saturating_add_signed(step);
        match self.view {
            View::Boards => {
                self.list.select(Some(moved.min(self.data.status.boards.len().saturating_sub(1))))
            }
            View::Timeline | View::Work => {
                self.scrolled = self.scrolled.saturating_add_signed(step)
            }
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        self.step(0);
        let (area, Data { status, traces, jobs, outlook }) = (frame.area(), &self.data);
        let width = area.width.into();
        let mut head =
            vec![Line::from(formats::status::heading(status).replace('\n', "  ")).bold()];
        match &self.stale {
            Some(why) => head.push(why.clone().red().reversed().into()),
            None => {
                let offers =
                    Vec::from_iter(offers::of(status, outlook).into_iter().map(|offer| offer.what));
                head.extend(
                    wrapped(&format!("Now: {}", offers.join(" ")), 0, width).take(OFFER_LINES),
                );
            }
        }
        let heights =
            [Length((head.len() as u16).min(area.height.saturating_sub(1))), Fill(1), Length(1)];
        let [top, body, foot] = Layout::vertical(heights).areas(area);
        frame.render_widget(Paragraph::new(head), top);

        let mut scroll = |lines: Vec<Line<'_>>, frame: &mut Frame<'_>, area: Rect| {
            self.scrolled = self.scrolled.min(lines.len().saturating_sub(area.height.into()));
            let place = format!("line {} of {}", self.scrolled + 1, lines.len());
            frame.render_widget(
                Paragraph::new(Vec::from_iter(lines.into_iter().skip(self.scrolled))),
                area,
            );
            place
        };
        let (place, next) = match self.view {
            View::Boards => {
                (Boards { status, traces }.draw(frame, body, &mut self.list), "timeline")
            }
            View::Timeline => {
                (scroll(timeline::lines(status, outlook, width), frame, body), "queue and jobs")
            }
            View::Work => {
                (scroll(work::lines(status, jobs, &outlook.ended, width), frame, body), "boards")
            }
        };
        frame.render_widget(
            Line::from(format!("↑↓ PgUp PgDn Home End: {place}   Tab: {next}   q: quit")).dim(),
            foot,
        );
        if !self.colour {
            frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
    }
}
