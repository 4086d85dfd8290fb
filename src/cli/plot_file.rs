//! The `--plot` option.

use std::path::{Path, PathBuf};

use super::outcome::Failure;
use super::output_file::OutputFile;
use crate::tuning::plot::{self, Panel};

/// A viewer would take SVG under one of these names for a damaged picture.
const OTHER_IMAGE_FORMATS: [&str; 7] = ["png", "jpg", "jpeg", "gif", "webp", "pdf", "svgz"];

#[derive(clap::Args)]
pub(super) struct PlotOption {
    /// Draw live and reserved memory over time, against the RAM and the limits
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl PlotOption {
    /// Call this before the work, so that a bad path fails at once.
    pub(super) fn create(&self, inputs: &[&Path]) -> Result<Option<PlotFile>, Failure> {
        let Some(path) = &self.plot else {
            return Ok(None);
        };
        let extension = path.extension().unwrap_or_default();
        if (OTHER_IMAGE_FORMATS.iter()).any(|other| extension.eq_ignore_ascii_case(other)) {
            let svg = path.with_extension("svg");
            return Err(Failure::Message(format!(
                "plots are SVG; name the file {}",
                svg.display()
            )));
        }
        Ok(Some(PlotFile(OutputFile::create(path, inputs)?)))
    }
}

pub(super) struct PlotFile(OutputFile);

impl PlotFile {
    pub(super) fn replaces(&self, other: &OutputFile) -> bool {
        self.0.replaces(other)
    }

    pub(super) fn write(self, panels: &[Panel<'_>]) -> Result<(), Failure> {
        let svg = plot::svg(panels).map_err(Failure::Message)?;
        self.0.commit_text(&svg)
    }
}
