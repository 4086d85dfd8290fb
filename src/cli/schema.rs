//! `allocconf schema`.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::check::CheckReport;
use super::console::Console;
use super::export::ExportReport;
use super::flags::FlagsReport;
use super::outcome::{Failure, Outcome, Status};
use super::replay::ReplayReport;
use super::show::ShowReport;
use super::tune::TuneReport;
use crate::explain::Report as ExplainReport;
use crate::runtimes::{CHECK_GROUP, registry};
use crate::settings::flag::Registry;

#[derive(clap::Args)]
pub(super) struct Schema {
    /// The config file, or the command whose JSON report to describe
    #[arg(value_enum, default_value_t)]
    subject: Subject,
}

/// Each of these is also a file, `schemas/NAME.schema.json`.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Subject {
    #[default]
    Config,
    Check,
    Show,
    Export,
    Flags,
    Replay,
    Tune,
    Explain,
}

impl Schema {
    pub(super) fn run(self, console: &mut Console) -> Outcome {
        console.json(&match self.subject {
            Subject::Config => {
                let groups = [registry().groups(), &[&CHECK_GROUP]].concat();
                Registry::new(&groups)
                    .map_err(Failure::Input)?
                    .json_schema()
            }

            Subject::Check => schema_of::<CheckReport<'_>>(),
            Subject::Show => schema_of::<ShowReport<'_>>(),
            Subject::Export => schema_of::<ExportReport<'_>>(),
            Subject::Replay => schema_of::<ReplayReport<'_>>(),
            Subject::Tune => schema_of::<TuneReport<'_>>(),
            Subject::Explain => schema_of::<ExplainReport<'_>>(),
            Subject::Flags => schema_of::<FlagsReport>(),
        });
        Ok(Status::Fine)
    }
}

fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::draft07()
        .for_serialize()
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}
