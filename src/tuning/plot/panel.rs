//! The chart of one replay.

use std::io;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::timeline::{Column, Timeline};
use crate::diagnostic::text::printable;
use crate::settings::flag::human_bytes;
use crate::tuning::replay::{AllocatorKind, Report};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const LIVE: RGBColor = RGBColor(0, 114, 178);
const RESERVED: RGBColor = RGBColor(230, 159, 0);
const HIGH: RGBColor = RGBColor(213, 94, 0);
const LOW: RGBColor = RGBColor(0, 158, 115);
const RAM: RGBColor = RGBColor(204, 121, 167);
const TEXT: RGBColor = RGBColor(36, 41, 47);
const GRID: RGBColor = RGBColor(230, 232, 235);

const FONT: &str = "sans-serif";
const MARGIN: i32 = 16;
const HEADING_HEIGHT: u32 = 82;
const LEGEND_ENTRY_WIDTH: i32 = 250;
const LEGEND_COLUMNS: i32 = 3;
const MAX_TITLE_CHARS: usize = 96;
/// A mark further above the peak than this would flatten the curves, and is only named.
const MAX_WATERMARK_OVER_PEAK: f64 = 2.0;

/// One replay to draw.
pub(crate) struct Panel<'a> {
    pub(crate) title: String,
    pub(crate) report: &'a Report,
    pub(crate) timeline: &'a Timeline,
    /// The RAM that the allocator draws on, if it is known.
    pub(crate) ram_bytes: Option<u64>,
}

/// The ends of both axes.
pub(super) struct Scales {
    operations: u64,
    top_bytes: f64,
    unit_bytes: f64,
    unit: &'static str,
}

impl Scales {
    pub(super) fn fitting(panels: &[Panel<'_>]) -> Self {
        let reports = || panels.iter().map(|panel| panel.report);
        let peaks = reports().map(|report| report.peak_reserved_bytes.max(report.peak_live_bytes));
        let peak = peaks.max().unwrap_or(0).max(1) as f64;
        let top_bytes = (panels.iter().flat_map(Panel::marks))
            .filter_map(|(.., bytes)| Some(bytes? as f64))
            .filter(|&watermark| watermark <= peak * MAX_WATERMARK_OVER_PEAK)
            .fold(peak, f64::max)
            * 1.05;
        let (unit_bytes, unit) = [(30, "GiB"), (20, "MiB"), (10, "KiB")]
            .map(|(bits, unit)| (f64::from(1 << bits), unit))
            .into_iter()
            .find(|&(bytes, _)| bytes <= top_bytes)
            .unwrap_or((1.0, "B"));
        let operations = reports().map(|report| report.operations + u64::from(!report.completed));
        Self {
            operations: operations.max().unwrap_or(0).max(1),
            top_bytes,
            unit_bytes,
            unit,
        }
    }

    fn height(&self, bytes: u64) -> f64 {
        bytes as f64 / self.unit_bytes
    }

    fn shows(&self, bytes: u64) -> bool {
        bytes as f64 <= self.top_bytes
    }
}

impl Panel<'_> {
    pub(super) fn draw(&self, area: &Area<'_>, scales: &Scales) -> Drawn {
        let (heading, body) = area.split_vertically(HEADING_HEIGHT);
        self.draw_heading(&heading, scales)?;

        let mut chart = ChartBuilder::on(&body)
            .margin_right(2 * MARGIN)
            .margin_bottom(4)
            .x_label_area_size(38)
            .y_label_area_size(72)
            .build_cartesian_2d(
                0..scales.operations,
                0.0..scales.top_bytes / scales.unit_bytes,
            )?;
        let tick = |height: &f64| format!("{} {}", (height * 1e3).round() / 1e3, scales.unit);
        (chart.configure_mesh())
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(GRID)
            .axis_style(TEXT.mix(0.5))
            .label_style(text(14))
            .x_labels(8)
            .x_desc("operations")
            .y_labels(6)
            .y_label_formatter(&tick)
            .draw()?;

        let reserved = self.steps(scales, |column| column.reserved_bytes);
        chart.draw_series(AreaSeries::new(reserved, 0.0, RESERVED.mix(0.6)))?;
        let live = self.steps(scales, |column| column.live_bytes);
        // Without a border, a spike narrower than a pixel would have no area.
        chart.draw_series(AreaSeries::new(live, 0.0, LIVE).border_style(LIVE))?;
        for (_, colour, bytes) in self.marks() {
            if let Some(bytes) = bytes.filter(|&bytes| scales.shows(bytes)) {
                let ends = [0, scales.operations].map(|x| (x, scales.height(bytes)));
                chart.draw_series(DashedLineSeries::new(ends, 10, 6, colour.stroke_width(2)))?;
            }
        }
        if let Some(failure) = &self.report.failure {
            let wanted = (self.timeline.columns().last())
                .map_or(0, |column| column.reserved_bytes)
                .saturating_add(failure.requested_bytes)
                .min(scales.top_bytes as u64);
            let place = (failure.operation, scales.height(wanted));
            chart.draw_series([Cross::new(place, 6, TEXT.stroke_width(3))])?;
        }
        Ok(())
    }

    fn draw_heading(&self, area: &Area<'_>, scales: &Scales) -> Drawn {
        let ending = match self.report.completed {
            true => "",
            false => ": fails at the cross",
        };
        let title = truncated(&printable(&self.title), MAX_TITLE_CHARS - ending.len()) + ending;
        let bold = (FONT, 17, FontStyle::Bold).into_font().color(&TEXT);
        area.draw_text(&title, &bold, (MARGIN, 12))?;

        let peak = |name, bytes| format!("{name}, peak {}", human_bytes(bytes));
        let reserved = peak("reserved", self.report.peak_reserved_bytes);
        let mut legend = vec![
            (peak("live", self.report.peak_live_bytes), LIVE.filled(), 6),
            (reserved, RESERVED.mix(0.6).filled(), 6),
        ];
        legend.extend(self.marks().into_iter().map(|(name, colour, bytes)| {
            let place = match bytes {
                None => "off".to_owned(),
                Some(bytes) if scales.shows(bytes) => human_bytes(bytes),
                Some(bytes) => format!("{} \u{2191}", human_bytes(bytes)),
            };
            (format!("{name} {place}"), colour.filled(), 1)
        }));
        for ((label, style, half_height), (x, y)) in
            legend.into_iter().zip((0..).map(legend_position))
        {
            let swatch = [(x, y - half_height), (x + 14, y + half_height)];
            area.draw(&Rectangle::new(swatch, style))?;
            area.draw_text(&label, &text(15), (x + 20, y - 5))?;
        }
        Ok(())
    }

    /// The name, colour and height of each horizontal line. One that is off has no height.
    fn marks(&self) -> Vec<(&'static str, RGBColor, Option<u64>)> {
        let report = self.report;
        if report.allocator == AllocatorKind::PytorchCuda {
            return Vec::from_iter(report.limit_bytes.map(|it| ("GPU limit", HIGH, Some(it))));
        }
        let mut marks = Vec::from_iter(self.ram_bytes.map(|it| ("RAM", RAM, Some(it))));
        marks.push(("low watermark", LOW, report.low_watermark_limit_bytes));
        marks.push(("high watermark", HIGH, report.limit_bytes));
        marks
    }

    /// The corners of a staircase: memory does not change between operations.
    fn steps(&self, scales: &Scales, bytes: impl Fn(&Column) -> u64) -> Vec<(u64, f64)> {
        let mut start = 0;
        let mut corners = Vec::new();
        for level in (self.timeline.columns()).chunk_by(|a, b| bytes(a) == bytes(b)) {
            let last = &level[level.len() - 1];
            let height = scales.height(bytes(last));
            corners.extend([(start, height), (last.last_operation, height)]);
            start = last.last_operation;
        }
        corners
    }
}

fn legend_position(index: i32) -> (i32, i32) {
    let (row, column) = (index / LEGEND_COLUMNS, index % LEGEND_COLUMNS);
    (MARGIN + column * LEGEND_ENTRY_WIDTH, 44 + row * 20)
}

fn text(size: i32) -> TextStyle<'static> {
    (FONT, size).into_font().color(&TEXT)
}

/// Cuts a title that would run off the page, and drops the two characters that XML cannot hold.
fn truncated(title: &str, length: usize) -> String {
    let mut characters = title
        .chars()
        .filter(|c| !matches!(c, '\u{fffe}' | '\u{ffff}'));
    let mut short: String = characters.by_ref().take(length).collect();
    short.extend(characters.next().map(|_| '\u{2026}'));
    short
}
