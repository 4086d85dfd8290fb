//! Stock PyTorch on a Mac. It reads only the two ratio variables, never a conf string of ours.

use super::Context;
use super::explanation::{Cause, Explanation, GIB, Topic};
use super::format::Field;
use super::formats::pytorch::MPS;
use super::mac::{self, HIGHEST_RATIO, Watermark};
use super::message::Message;
use crate::settings::flag::human_bytes;

pub(super) const HIGH: &str = "PYTORCH_MPS_HIGH_WATERMARK_RATIO";
const LOW: &str = "PYTORCH_MPS_LOW_WATERMARK_RATIO";
const DEFAULT_LOW: f64 = 1.4;
const SOURCE: &str = "pytorch-mps";
const CHECK: &str = "`allocconf check --target pytorch-mps`";
/// No real Mac is exhausted by less.
const MIN_EXHAUSTED_BYTES: u64 = 4 * GIB;

#[derive(Clone, Copy)]
struct Figures {
    heaps: u64,
    other: u64,
    requested: u64,
}

impl Figures {
    fn needed(self) -> u64 {
        self.heaps + self.other + self.requested
    }

    fn is_mostly_other(self) -> bool {
        self.other * 3 >= self.heaps * 2 && self.other * 4 >= self.needed()
    }
}

/// Both ratios, since PyTorch refuses to start if the low one, 1.4 unless set, is the higher.
fn ratios(high: f64) -> [(&'static str, String); 2] {
    let low = ((high * 80.0).floor() / 100.0).min(DEFAULT_LOW);
    [(HIGH, high.to_string()), (LOW, low.to_string())]
}

pub(super) fn explain(message: &Message, context: &Context<'_>) -> Explanation {
    if message.has(Field::BadLowRatio) || message.has(Field::BadHighRatio) {
        return bad_ratio(message, context);
    }
    if message.has(Field::Driver) {
        return command_buffer_failed();
    }
    if message.has(Field::BufferTooLarge) {
        let mut explanation = Explanation::new(SOURCE, "PyTorch could not make a Metal buffer");
        explanation.request(message.get(Field::BufferTooLarge));
        explanation.buffer_too_large(
            message.get(Field::BufferTooLarge),
            "the largest buffer that Metal allows on this Mac",
        );
        return explanation;
    }
    let [heaps, other, requested, limit] = [
        Field::Reserved,
        Field::Other,
        Field::Requested,
        Field::Limit,
    ]
    .map(|field| message.get(field));
    let mut explanation =
        Explanation::new(SOURCE, "PyTorch ran out of memory on a Mac's GPU (MPS)");
    explanation.request(requested);
    explanation.part("allocated_bytes", "PyTorch's heaps", heaps);
    explanation.part("other_bytes", "graphs and driver, in this process", other);
    explanation.bound("limit_bytes", "limit", limit);
    let figures = Figures {
        heaps: heaps.unwrap_or(0),
        other: other.unwrap_or(0),
        requested: requested.unwrap_or(0),
    };
    match limit {
        Some(limit) if heaps.and(other).is_some() => {
            // Without the request, room under the limit proves nothing, unless nothing is allocated.
            let is_near = figures.needed() >= limit - limit / 10;
            if is_near {
                at_the_limit(&mut explanation, figures, limit, context);
                advise_on_growth(&mut explanation, context.messages);
            } else if requested.is_some() || figures.needed() == 0 {
                refused(
                    &mut explanation,
                    figures,
                    &format!("far below the limit of {}", human_bytes(limit)),
                );
            } else {
                explanation.too_few_figures();
            }
        }
        None if message.has(Field::NoLimit) => without_limit(&mut explanation, figures),
        _ => explanation.too_few_figures(),
    }
    explanation
}

fn command_buffer_failed() -> Explanation {
    let mut explanation = Explanation::new(
        SOURCE,
        "Metal ran out of memory while it ran the GPU's work",
    );
    explanation.conclude(
        Cause::DeviceRefused,
        "Every allocation succeeded, but Metal could not keep all that one command buffer uses in memory at once. \
         The error has no figures, and results computed after it cannot be trusted.",
    );
    explanation.advise_shrinking(None);
    explanation.advise("Close other programs that use much memory.");
    explanation.advise_on(
        Topic::Pair,
        "In PyTorch, hold the job to the recommended working set, so that it commits work sooner, and stops with \
         an error that has figures if it needs more:",
        ratios(1.0),
    );
    explanation
}

fn refused(explanation: &mut Explanation, figures: Figures, comparison: &str) {
    explanation.conclude(
        Cause::DeviceRefused,
        format!(
            "With the request, the process would hold only {}, {comparison}. Metal itself refused the memory, \
             as it does in virtual Macs such as hosted CI runners.",
            human_bytes(figures.needed())
        ),
    );
    explanation.advise(
        "In a virtual machine or on CI, use the CPU (`device=\"cpu\"`) or real hardware. \
         `torch.backends.mps.is_available()` is true there even so.",
    );
    explanation.advise("On a real Mac, close other programs that use much memory.");
    explanation.advise(
        "No setting will help. Ignore any hint about the watermark: the limit was not reached.",
    );
}

fn without_limit(explanation: &mut Explanation, figures: Figures) {
    if figures.needed() < MIN_EXHAUSTED_BYTES || figures.heaps + figures.other == 0 {
        return refused(explanation, figures, "and the limit is off");
    }
    explanation.conclude(
        Cause::DoesNotFit,
        format!(
            "The limit is off (the high watermark ratio is 0), and the Mac itself could not supply {}. No setting \
             will help it fit.",
            human_bytes(figures.needed())
        ),
    );
    explanation.advise_shrinking(None);
    if figures.is_mostly_other() {
        advise_on_graphs(explanation);
    }
    explanation.advise_on(
        Topic::Pair,
        "Restore the limit, so that the job fails before it brings the Mac down:",
        ratios(mac::DEFAULT_RATIO),
    );
}

fn at_the_limit(
    explanation: &mut Explanation,
    figures: Figures,
    limit: u64,
    context: &Context<'_>,
) {
    let needed = figures.needed();
    let shortfall = needed.checked_sub(limit).filter(|&bytes| bytes > 0);
    explanation.figure("shortfall_bytes", shortfall);
    let watermark = Watermark::behind(limit, context);
    let raised = watermark.and_then(|watermark| watermark.raised_for(needed));
    let sum = match shortfall {
        Some(over) => format!(
            "The job needs {}, which is {} over the limit.",
            human_bytes(needed),
            human_bytes(over)
        ),
        None => format!(
            "The job needs {}, which leaves no room for another heap under the limit.",
            human_bytes(needed)
        ),
    };

    if figures.requested > limit && raised.is_none() {
        explanation.buffer_too_large(
            Some(figures.requested),
            &format!("the whole limit of {}", human_bytes(limit)),
        );
    } else if figures.is_mostly_other() {
        let other = human_bytes(figures.other);
        explanation.conclude(
            Cause::OutsideAllocator,
            format!(
                "{sum} Of that, {other} is \"other allocations\": not other programs, but memory that Metal holds \
                 for this process outside PyTorch's heaps. Most often it is compiled graphs, one for each input shape."
            ),
        );
        advise_on_graphs(explanation);
    } else if raised.is_some() {
        explanation.conclude(
            Cause::LimitTooLow,
            format!("{sum} The limit has been set below the default."),
        );
    } else {
        explanation.conclude(Cause::DoesNotFit, sum);
        if figures.requested * 4 >= limit {
            explanation.reason += &format!(
                " This one request is {}% of the limit.",
                (figures.requested as f64 / limit as f64 * 100.0).round()
            );
            explanation.advise_splitting();
        }
        explanation.advise_shrinking(shortfall);
        // Gaps seldom make up more than half of the heaps.
        if shortfall.unwrap_or(0) <= figures.heaps / 2 {
            explanation.reason +=
                " That counts the gaps in PyTorch's heaps, whose size the message does not give.";
            explanation.advise(
                "See whether settings can win back enough of the gaps: record a run with \
                 `allocconf record -o trace.csv -- python train.py`, then use \
                 `allocconf tune trace.csv --target pytorch-mps`.",
            );
        }
    }

    if let Some(ratio) = raised {
        explanation.advise_on(Topic::Pair, mac::raising(ratio), ratios(ratio));
    } else if explanation.cause != Cause::BufferTooLarge {
        explanation.advise(
            "No setting will make more memory. A ratio of 0.0, as the message suggests, only trades this error for \
             heavy swapping or a frozen Mac.",
        );
    }
    if figures.heaps + figures.other > limit && figures.requested < limit / 100 {
        explanation.note("The limit was passed before this small request, so the line in the traceback is not the culprit.");
    }
    match watermark {
        Some(watermark) => watermark.describe(explanation),
        None => explanation.note(format!(
            "The limit is not the default of any Mac that allocconf knows. If you lowered {HIGH}, raise it by at \
             least {}%, or pass `--device` to have it worked out.",
            ((needed as f64 / limit.max(1) as f64 - 1.0) * 100.0).ceil().max(1.0)
        )),
    }
    let is_in_force = |set: f64| {
        set > 0.0 && watermark.is_none_or(|watermark| (watermark.ratio - set).abs() < 0.02)
    };
    if let Some(set) = context.high_ratio().filter(|&set| !is_in_force(set)) {
        ratio_not_applied(explanation, set, limit);
    }
}

fn ratio_not_applied(explanation: &mut Explanation, set: f64, limit: u64) {
    let reason = format!(
        "{HIGH} is set to {set}, yet the message shows a limit of {}. If it was set before this run, it never \
         reached PyTorch. {}",
        human_bytes(limit),
        explanation.reason
    );
    explanation.conclude(Cause::BadSetting, reason);
    explanation.advise(format!(
        "Export the variable in the shell that starts Python, or put it in `os.environ` before the first use of \
         MPS. A plain Python variable and a notebook's `!export` do nothing. Give {CHECK} your script to find the mistake."
    ));
    explanation.advice.rotate_right(1);
}

fn advise_on_graphs(explanation: &mut Explanation) {
    explanation.advise_on_inputs(
        "Pad or bucket the inputs to a few fixed shapes, so that graphs are reused.",
    );
    explanation
        .advise("Call `torch.mps.empty_cache()` every few steps, and try the newest PyTorch.");
}

/// One message cannot show growth, but a log with several can.
fn advise_on_growth(explanation: &mut Explanation, all: &[Message]) {
    if explanation.cause != Cause::DoesNotFit {
        return;
    }
    let of_mps = all.iter().filter(|message| message.runtime.is(&MPS));
    let heaps: Vec<u64> = of_mps
        .filter_map(|message| message.get(Field::Reserved))
        .collect();
    let opening = match heaps[..] {
        [first, .., last] if first < last && heaps.is_sorted() => {
            format!(
                "The heaps grew from {} to {} over these messages, so",
                human_bytes(first),
                human_bytes(last)
            )
        }
        _ => "If it fails only after many steps,".to_owned(),
    };
    explanation.advise_on_inputs(format!(
        "{opening} look for tensors that are kept (store `loss.item()`, not `loss`) and bucket varying shapes. \
         Lowering {LOW} makes PyTorch give back its cache sooner."
    ));
}

fn bad_ratio(message: &Message, context: &Context<'_>) -> Explanation {
    let mut explanation = Explanation::new(
        SOURCE,
        "PyTorch refused a watermark ratio; it did not run out of memory",
    );
    let bad_ratio = (message
        .number(Field::BadLowRatio)
        .or(message.number(Field::BadHighRatio)))
    .filter(|it| it.is_finite());
    let shown = bad_ratio.map_or_else(String::new, |ratio| format!(", but is {ratio}"));
    let is_usable = |ratio: &f64| *ratio > 0.0 && *ratio <= HIGHEST_RATIO;
    let high = if message.has(Field::BadHighRatio) {
        explanation.conclude(
            Cause::BadSetting,
            format!("{HIGH} is a multiple of the recommended working set. It must be from 0 to 2{shown}."),
        );
        let percentage = bad_ratio.filter(|&ratio| ratio >= 10.0);
        percentage
            .map(|percent| percent / 100.0)
            .filter(is_usable)
            .or(Some(mac::DEFAULT_RATIO))
    } else {
        let reason = if bad_ratio == Some(DEFAULT_LOW) {
            "The low ratio must not be above the high one. You need not have typed 1.4: it is the low ratio's \
             default, so a high ratio under 1.4 fails unless the low one is set too."
                .to_owned()
        } else {
            format!("{LOW} must be from 0 up to the high ratio{shown}.")
        };
        explanation.conclude(Cause::BadSetting, reason);
        // A low ratio that the default high one refuses says nothing of a lowered high one.
        let is_low_at_fault =
            bad_ratio.is_some_and(|low| !(0.0..=mac::DEFAULT_RATIO).contains(&low));
        context
            .high_ratio()
            .filter(is_usable)
            .or(is_low_at_fault.then_some(mac::DEFAULT_RATIO))
    };
    match high {
        Some(high) => explanation.advise_on(
            Topic::Pair,
            "Set both ratios, the low one at or under the high one:",
            ratios(high),
        ),
        None => explanation.advise_on(
            Topic::Pair,
            "Keep your high ratio, and set the low one at or under it. For example:",
            ratios(0.7),
        ),
    }
    explanation.advise(format!(
        "Run {CHECK} in the same shell to check the values before the next run."
    ));
    explanation
}
