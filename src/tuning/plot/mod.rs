//! Draws live and reserved memory over time, against the RAM and the watermarks, as SVG.

mod panel;
mod timeline;

use plotters::prelude::*;

pub(crate) use self::panel::Panel;
pub(crate) use self::timeline::Timeline;

const WIDTH: u32 = 880;
const PANEL_HEIGHT: u32 = 320;

/// The panels one above another, on the same scales so that they can be compared.
pub(crate) fn svg(panels: &[Panel<'_>]) -> Result<String, String> {
    let scales = panel::Scales::fitting(panels);
    let mut text = String::new();
    let size = (WIDTH, PANEL_HEIGHT * panels.len() as u32);
    let page = SVGBackend::with_string(&mut text, size).into_drawing_area();
    let draw = || {
        // A page that is dark would hide the labels of a transparent picture.
        page.fill(&WHITE)?;
        for (panel, area) in panels.iter().zip(page.split_evenly((panels.len(), 1))) {
            panel.draw(&area, &scales)?;
        }
        page.present()
    };
    draw().map_err(|error| format!("cannot draw the plot: {error}"))?;
    drop(page);
    Ok(text)
}
