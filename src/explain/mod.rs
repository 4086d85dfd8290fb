//! Advice on an out-of-memory error or a dump of statistics.
//!
//! Pasted text is [normalized](normalize), its [fields] are matched one by one and gathered into messages,
//! and the module for the allocator that wrote the message finds the cause.

mod bfc;
mod cpu;
mod cuda;
mod explanation;
mod fields;
mod heap;
mod mac;
mod message;
mod mps;
mod normalize;
mod prefix;
mod statistics;

pub(crate) use self::explanation::{Advice, Cause, Explanation};
use self::fields::{Family, Field};
use self::message::Message;
use crate::allocators::stats::{DumpError, dump};
use crate::settings::source::Environment;

/// What is known beside the text.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context {
    /// The recommended working set of the Mac that ran the job.
    working_set: Option<u64>,
    /// The high watermark ratio that the user set for stock PyTorch.
    high_ratio: Option<f64>,
}

impl Context {
    pub(crate) fn new(environment: &Environment, working_set: Option<u64>) -> Self {
        let ratio = environment
            .get(mps::HIGH)
            .and_then(|text| text.to_str()?.trim().parse().ok());
        Self {
            working_set,
            high_ratio: ratio.filter(|ratio| (0.0..=mac::HIGHEST_RATIO).contains(ratio)),
        }
    }
}

/// Explains the error or the dump in `text`, if it holds one.
pub(crate) fn explain(text: &str, context: Context) -> Result<Option<Explanation>, DumpError> {
    let plain = normalize::plain(text);
    let lines = prefix::strip(&plain);
    let messages = message::find(&normalize::compacted(&lines));
    // A tie goes to the last message, which is the one that ended the job.
    let best = messages.iter().max_by_key(|message| message.detail());
    if best.is_none_or(|message| message.detail() == 0) {
        // A terminal wraps a dump in the middle of keys and numbers.
        let dumps = dump::read(&text.replace('\n', "")).or_else(|_| dump::find(&lines.concat()))?;
        if let Some(explanation) = statistics::explain(&dumps) {
            return Ok(Some(explanation));
        }
    }
    Ok(best.map(|message| explain_message(message, &messages, context)))
}

fn explain_message(message: &Message, all: &[Message], context: Context) -> Explanation {
    let context = Context {
        high_ratio: message.stated_ratio.or(context.high_ratio),
        ..context
    };
    let mut explanation = match message.family {
        Some(Family::Mps) => mps::explain(message, all, context),
        Some(Family::Cuda) => cuda::explain(message),
        Some(Family::Heap) => heap::explain(message, context),
        Some(Family::Cpu) => cpu::explain(message),
        Some(Family::Bfc) => bfc::explain(message),
        None => explain_request(message),
    };
    let peers = all
        .iter()
        .filter(|other| other.detail() == message.detail());
    if let count @ 2.. = peers.filter(|other| other.detail() > 0).count() {
        explanation.note(format!(
            "The text holds {count} such messages; this explains the last."
        ));
    }
    explanation
}

/// A message that gives at most the size asked for.
fn explain_request(message: &Message) -> Explanation {
    let mut explanation = if message.has(Field::Host) {
        let mut explanation = Explanation::new("pytorch-cpu", "PyTorch ran out of system memory");
        explanation.conclude(
            Cause::DoesNotFit,
            "This is the machine's RAM, not a GPU's memory. No allocator setting will help.",
        );
        explanation.advise_shrinking(None);
        explanation.advise("Use fewer data-loader workers, and look at the memory limit of the container or the batch job.");
        explanation
    } else {
        let mut explanation = Explanation::new("unknown", "An allocation failed");
        explanation.too_few_figures();
        explanation
    };
    explanation.request(message.get(Field::Requested));
    explanation
}

#[cfg(test)]
mod tests;

/// The sentences that `allocconf explain` prints.
#[cfg(fuzzing)]
pub fn sentences(text: &str) -> Vec<String> {
    match explain(text, Context::default()) {
        Ok(Some(explanation)) => (explanation.advice.iter().map(ToString::to_string))
            .chain([explanation.headline, explanation.reason])
            .chain(explanation.notes)
            .collect(),
        Ok(None) => Vec::new(),
        Err(error) => vec![error.to_string()],
    }
}
