//! This library's own CPU allocators.

use super::Context;
use super::explanation::{Cause, Explanation, MIB};
use super::format::Field;
use super::heap::SOURCE;
use super::message::Message;
use crate::settings::flag::human_bytes;

pub(super) fn explain(message: &Message, _: &Context<'_>) -> Explanation {
    let [requested, allocated, reserved, limit] = [
        Field::Requested,
        Field::Allocated,
        Field::Reserved,
        Field::Limit,
    ]
    .map(|field| message.get(field));
    let mut explanation = Explanation::new(SOURCE, "An allocconf CPU allocator ran out of memory");
    explanation.request(requested);
    explanation.figure("reserved_bytes", reserved);
    explanation.part("allocated_bytes", "live blocks", allocated);
    let unused = reserved
        .zip(allocated)
        .map(|(held, live)| held.saturating_sub(live));
    explanation.part("unused_bytes", "held, unused", unused);
    explanation.bound("limit_bytes", "limit", limit);
    if message.has(Field::Refused) {
        explanation.conclude(
            Cause::DoesNotFit,
            "The system refused more memory, so no allocator setting will help.",
        );
        explanation.advise_shrinking(None);
        explanation.advise(
            "Look at the memory limit of the container or the batch job, and at `ulimit -v`.",
        );
    } else if let (Some(requested), Some(reserved), Some(_)) = (requested, reserved, limit) {
        // The limit bounds the regions, so the unused part of those held counts too.
        let needed = reserved + requested;
        explanation.conclude(
            Cause::LimitTooLow,
            format!(
                "No free chunk is large enough, and with a new region the allocator would hold {}.",
                human_bytes(needed)
            ),
        );
        explanation.advise_setting(
            "If the machine has the RAM, raise the limit. This lets the request through; the job's peak may need more:",
            [("TF_CPU_BFC_MEM_LIMIT_IN_MB", (needed + needed / 10).div_ceil(MIB).to_string())],
        );
    } else {
        explanation.too_few_figures();
    }
    explanation
}
