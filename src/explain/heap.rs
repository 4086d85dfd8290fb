//! This library's own heap allocator.

use super::Context;
use super::explanation::{Cause, Explanation, MIB};
use super::format::Field;
use super::mac::{self, Watermark};
use super::message::Message;
use crate::settings::flag::human_bytes;

const CONF: &str = "PYTORCH_MPS_ALLOC_CONF";
const TUNE: &str =
    "With a trace of the job, `allocconf tune` finds the settings that leave the fewest gaps.";
pub(super) const SOURCE: &str = "allocconf";

pub(super) fn explain(message: &Message, context: &Context<'_>) -> Explanation {
    let mut explanation =
        Explanation::new(SOURCE, "The allocconf heap allocator ran out of memory");
    let requested = message
        .get(Field::Requested)
        .or(message.get(Field::BufferTooLarge));
    explanation.request(requested);
    if message.has(Field::BufferTooLarge) {
        let largest = message.get(Field::LargestBuffer);
        explanation.figure("largest_buffer_bytes", largest);
        let size = largest.map_or_else(String::new, |bytes| {
            format!(", which is {}", human_bytes(bytes))
        });
        explanation.buffer_too_large(requested, &format!("the device's largest buffer{size}"));
        return explanation;
    }
    let [allocated, reserved, other, limit] = [
        Field::Allocated,
        Field::Reserved,
        Field::Other,
        Field::Limit,
    ]
    .map(|field| message.get(field));
    let unused = reserved
        .zip(allocated)
        .map(|(reserved, allocated)| reserved.saturating_sub(allocated));
    explanation.figure("reserved_bytes", reserved);
    explanation.part("allocated_bytes", "live buffers", allocated);
    explanation.part("unused_bytes", "in heaps, unused", unused);
    explanation.part("other_bytes", "this process, outside the heaps", other);
    explanation.bound("limit_bytes", "limit", limit);

    if let Some(waited_ms) = message.get(Field::FenceTimeout) {
        fence_timeout(&mut explanation, waited_ms);
    } else if message.has(Field::Refused) {
        explanation.conclude(
            Cause::DeviceRefused,
            "The allocator's own limit was not reached; the device refused the memory.",
        );
        explanation.advise("Close other programs that use much memory. In a virtual Mac, use real hardware. No setting will help.");
        explanation.advise_shrinking(None);
    } else if let (Some(requested), Some(allocated), Some(unused), Some(other), Some(limit)) =
        (requested, allocated, unused, other, limit)
    {
        at_the_limit(
            &mut explanation,
            [requested, allocated, unused, other, limit],
            context,
        );
    } else {
        explanation.too_few_figures();
    }
    explanation
}

fn fence_timeout(explanation: &mut Explanation, waited_ms: u64) {
    explanation.conclude(
        Cause::DeviceRefused,
        format!(
            "Memory had been freed, but the GPU had not finished with it after {waited_ms} ms."
        ),
    );
    explanation.advise("Commit pending command buffers in the runtime's pressure callback: work that is not committed never finishes.");
    explanation.advise_setting(
        "If the GPU is only slow, wait longer:",
        [(
            CONF,
            format!("fence_timeout_ms:{}", (waited_ms * 3).max(10_000)),
        )],
    );
}

fn at_the_limit(
    explanation: &mut Explanation,
    [requested, allocated, unused, other, limit]: [u64; 5],
    context: &Context<'_>,
) {
    let needed = allocated + other + requested;
    let shortfall = needed.checked_sub(limit).filter(|&bytes| bytes > 0);
    explanation.figure("shortfall_bytes", shortfall);
    let watermark = Watermark::behind(limit, context);
    let raised = watermark.and_then(|watermark| watermark.raised_for(needed + unused));
    let sum = format!(
        "Without gaps the job needs {}, and the limit is {}.",
        human_bytes(needed),
        human_bytes(limit)
    );
    if requested > limit && raised.is_none() {
        explanation.buffer_too_large(
            Some(requested),
            &format!("the whole limit of {}", human_bytes(limit)),
        );
    } else if shortfall.is_none() && unused >= limit / 20 {
        explanation.conclude(
            Cause::Fragmentation,
            format!(
                "{sum} The heaps have {} unused, but in pieces.",
                human_bytes(unused)
            ),
        );
        explanation.advise_setting(
            "Give large requests heaps of their own, which small buffers cannot pin down:",
            [(
                CONF,
                format!(
                    "max_split_size_mb:{}",
                    1 << (requested / MIB).clamp(2, 512).ilog2()
                ),
            )],
        );
        explanation.advise(TUNE);
        explanation.advise_if_nearly_full(Some(allocated), Some(limit));
    } else if other * 3 >= allocated * 2 && other * 4 >= needed {
        explanation.conclude(
            Cause::OutsideAllocator,
            format!("{sum} Of that, {} is Metal memory that this process did not get from the allocator.", human_bytes(other)),
        );
        explanation.advise("Look for compiled graphs, textures and buffers that the runtime makes directly, and release those that it has done with.");
    } else if raised.is_some() {
        explanation.conclude(
            Cause::LimitTooLow,
            format!("{sum} The limit has been set below the default."),
        );
    } else {
        explanation.conclude(Cause::DoesNotFit, sum);
        explanation.advise_shrinking(shortfall);
        if shortfall.is_none() {
            explanation.reason += " That leaves less room for gaps than heaps usually need.";
            explanation.advise(TUNE);
        }
        explanation.advise(match watermark {
            Some(_) => "No setting will make more memory: a higher limit only trades this error for swapping.",
            None => "If you lowered `high_watermark_ratio`, raise it. Pass `--device` to have it worked out.",
        });
    }
    if let Some(ratio) = raised {
        explanation.advise_setting(
            mac::raising(ratio),
            [(CONF, format!("high_watermark_ratio:{ratio}"))],
        );
    }
    if let Some(watermark) = watermark {
        watermark.describe(explanation);
    }
}
