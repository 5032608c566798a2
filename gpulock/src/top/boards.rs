//! `top`'s first view: the list of boards, and the details of the one that is selected.

use common::duration::brief;
use common::report::Trace;
use common::size;
use common::status::{BoardStatus, Status, or_na};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{
    Axis, Block, BorderType, Cell, Chart, Dataset, GraphType, Paragraph, Row, Table, TableState,
};

/// These two stay apart for readers who cannot tell red from green.
const LOAD: Color = Color::Cyan;
const MEMORY: Color = Color::Yellow;
/// The panels need this much height. With less, the list of boards gets all the room.
const PANELS_NEED: u16 = 15;
const SHARES_WIDTH: u16 = 34;

pub struct Boards<'a> {
    pub status: &'a Status,
    pub traces: &'a [Trace],
}

fn bar(share: Option<f64>, width: u16, colour: Color, text: String) -> Cell<'static> {
    let filled = (share.unwrap_or(0.0).clamp(0.0, 1.0) * f64::from(width)).ceil() as usize;
    let (full, rest) = ("━".repeat(filled), "─".repeat(usize::from(width) - filled));
    Line::from(vec![full.fg(colour), rest.dark_gray(), Span::raw(text)]).into()
}

fn panel(title: String) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Color::DarkGray)
        .title(Line::from(format!(" {title} ")).reset())
}

fn headings<const N: usize>(words: [&'static str; N]) -> Row<'static> {
    Row::new(words).bold()
}

impl Boards<'_> {
    /// Returns the selection in words.
    pub fn draw(&self, frame: &mut Frame<'_>, area: Rect, selection: &mut TableState) -> String {
        let (count, at) = (self.status.boards.len(), selection.selected().unwrap_or(0));
        let notes = formats::status::notes(self.status)
            .into_iter()
            .filter(|note| !note.starts_with("Waiting:"));
        let notes: Vec<Line<'_>> = notes.map(|note| note.yellow().into()).take(3).collect();

        let room = area.height.saturating_sub(notes.len() as u16);
        let list = match area.height < PANELS_NEED {
            true => room,
            false => (count as u16 + 1).min(room.saturating_sub(11).max(room / 2)),
        };
        let below = room - list;
        let heights = [list, notes.len() as u16, below - below / 2, below / 2];
        let [boards, remarks, plot, lists] = Layout::vertical(heights.map(Length)).areas(area);
        let [processes, queue] = Layout::horizontal([Fill(5), Fill(4)]).areas(lists);

        self.boards(frame, boards, selection);
        frame.render_widget(Paragraph::new(notes), remarks);
        if let Some(board) = self.status.boards.get(at).filter(|_| below > 0) {
            let width = if board.is_shared() { SHARES_WIDTH } else { 0 };
            let [plot, shares] = Layout::horizontal([Fill(1), Length(width)]).areas(plot);
            self.plot(frame, plot, board);
            self.shares(frame, shares, board);
            self.processes(frame, processes, board);
            self.queue(frame, queue);
        }
        format!("board {} of {count}", count.min(at + 1))
    }

    fn boards(&self, frame: &mut Frame<'_>, area: Rect, selection: &mut TableState) {
        let boards = &self.status.boards;
        let index =
            boards.iter().map(|board| board.index.to_string().len()).max().unwrap_or(0).max(3)
                as u16;
        let bars = (area.width.saturating_sub(66 + index) / 4).clamp(5, 20);
        let wide = area.width >= 100;
        let row = |board: &BoardStatus| {
            let (readings, state) = (&board.readings, formats::status::state(board));
            let tone = match state.as_str() {
                "free" => Color::Green,
                "held" | "shared" => Color::Cyan,
                "lost" | "blocked" => Color::Red,
                _ => Color::Yellow,
            };
            let load = or_na(readings.utilization.map(|percent| format!("{percent}%")));
            let memory = readings
                .memory_used
                .zip(readings.memory_total)
                .map(|(used, all)| (used as f64, all as f64));
            let size = or_na(
                memory.map(|(used, all)| format!("{:.0}/{:.0}G", used / 1024.0, all / 1024.0)),
            );
            Row::new([
                board.index.to_string().into(),
                formats::status::model(&or_na(board.name.as_ref())).to_owned().into(),
                state.fg(tone).into(),
                formats::shares::owners(board).unwrap_or_default().bold().into(),
                board.idle_seconds.map(brief).unwrap_or_default().into(),
                bar(
                    readings.utilization.map(|it| f64::from(it) / 100.0),
                    bars,
                    LOAD,
                    format!("{load:>5}"),
                ),
                bar(memory.map(|(used, all)| used / all), bars, MEMORY, format!("{size:>9}")),
                or_na(readings.temperature.map(|degrees| format!("{degrees}°C"))).into(),
                formats::status::processes(board).into(),
            ])
        };
        let widths = [
            Length(index),
            Length(if wide { 16 } else { 12 }),
            Length(9),
            Length(9),
            Length(5),
            Length(bars + 5),
            Length(bars + 9),
            Length(5),
            if wide { Fill(1) } else { Length(0) },
        ];
        let list = Table::new(boards.iter().map(row), widths)
            .header(headings([
                "GPU",
                "MODEL",
                "STATE",
                "OWNER",
                "IDLE",
                "LOAD",
                "MEMORY",
                "TEMP",
                "PROCESSES",
            ]))
            .highlight_symbol("▶ ");
        frame.render_stateful_widget(list, area, selection);
    }

    fn plot(&self, frame: &mut Frame<'_>, area: Rect, board: &BoardStatus) {
        let trace = self.traces.iter().find(|trace| trace.index == board.index);
        let points = |pick: fn(&Trace) -> &Vec<Option<u8>>| -> Vec<(f64, f64)> {
            let steps = (0..).zip(trace.into_iter().flat_map(pick));
            steps
                .filter_map(|(step, value)| Some((f64::from(step), f64::from((*value)?))))
                .collect()
        };
        let (load, memory) = (points(|trace| &trace.utilization), points(|trace| &trace.memory));
        let line = |data, colour| {
            Dataset::default()
                .data(data)
                .marker(Marker::Braille)
                .graph_type(GraphType::Line)
                .style(Style::new().fg(colour))
        };
        let power = or_na(board.readings.power.map(|watts| format!("{watts:.0} W")));
        let legend = Line::from(vec![" load".fg(LOAD), " memory ".fg(MEMORY)]).right_aligned();
        let chart = Chart::new(vec![line(&memory, MEMORY), line(&load, LOAD)])
            .block(
                panel(format!("GPU {}, last 10 minutes, now {power}", board.index)).title(legend),
            )
            .x_axis(Axis::default().bounds([0.0, (Trace::STEPS - 1) as f64]))
            .y_axis(
                Axis::default().bounds([0.0, 100.0]).labels(["0", "100%"]).style(Color::DarkGray),
            );
        frame.render_widget(chart, area);
    }

    /// Those who are over their shares come first, since the panel may be too short for all.
    fn shares(&self, frame: &mut Frame<'_>, area: Rect, board: &BoardStatus) {
        let Some(room) = board.room else { return };
        let mut shares = Vec::from_iter(&board.shares);
        shares.sort_by_key(|share| !share.over);
        let rows = shares.into_iter().map(|share| {
            let user = format!("{}{}", if share.over { "!" } else { "" }, share.user);
            let row =
                Row::new([user, size::exact(share.held), or_na(share.used.map(size::at_least))]);
            if share.over { row.red() } else { row }
        });
        let list = Table::new(rows, [Min(0), Length(7), Length(6)])
            .header(headings(["USER", "HELD", "USED"]));
        let title = format!("Shares: {}, {} left", board.shares.len(), size::at_most(room));
        frame.render_widget(list.block(panel(title)), area);
    }

    fn processes(&self, frame: &mut Frame<'_>, area: Rect, board: &BoardStatus) {
        let mut processes = Vec::from_iter(board.processes.iter().flatten());
        processes.sort_by_key(|process| !process.intruder);
        let rows = processes.iter().map(|process| {
            let user = format!(
                "{}{}",
                if process.intruder { "!" } else { "" },
                or_na(process.user.as_ref())
            );
            let row = Row::new([
                process.pid.to_string(),
                user,
                or_na(process.memory_used),
                or_na(process.command.as_ref()),
            ]);
            if process.intruder { row.red() } else { row }
        });
        let list = Table::new(rows, [Length(7), Length(9), Length(6), Min(0)])
            .header(headings(["PID", "USER", "MiB", "COMMAND"]));
        frame.render_widget(
            list.block(panel(format!("Processes on GPU {}: {}", board.index, processes.len()))),
            area,
        );
    }

    fn queue(&self, frame: &mut Frame<'_>, area: Rect) {
        let wants = if self.status.queue.iter().any(|it| it.share.is_some()) { 7 } else { 4 };
        let rows = self.status.queue.iter().take(area.height.into()).map(|waiter| {
            Row::new([
                waiter.user.clone(),
                formats::shares::wanted(waiter),
                brief(waiter.waited_seconds),
                waiter.command.clone(),
            ])
        });
        let list = Table::new(rows, [Length(9), Length(wants), Length(6), Min(0)])
            .header(headings(["USER", "GPUs", "FOR", "COMMAND"]));
        frame.render_widget(list.block(panel(format!("Queue: {}", self.status.queue.len()))), area);
    }
}
