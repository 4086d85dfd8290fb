//! TensorFlow and JAX, which share the BFC allocator and its messages.

use super::explanation::{Cause, Explanation};
use super::fields::Field;
use super::message::Message;
use crate::settings::flag::human_bytes;

pub(super) fn explain(message: &Message) -> Explanation {
    let [requested, allocated, limit] =
        [Field::Requested, Field::Allocated, Field::Limit].map(|field| message.get(field));
    let mut explanation = Explanation::new("bfc", "TensorFlow or JAX ran out of memory");
    explanation.request(requested);
    explanation.part("allocated_bytes", "live tensors", allocated);
    explanation.bound("limit_bytes", "limit", limit);
    let (Some(requested), Some(allocated), Some(limit)) = (requested, allocated, limit) else {
        explanation.conclude(
            Cause::Unknown,
            "This message does not say where the memory went.",
        );
        explanation.advise(
            "Paste the log above it too, from \"ran out of memory\" to the lines `Limit:` and `InUse:`. With JAX, \
             catch the error and paste `jax.local_devices()[0].memory_stats()` by itself.",
        );
        explanation.advise_shrinking(None);
        return explanation;
    };
    let room = limit.saturating_sub(allocated);
    explanation.part("unused_bytes", "left under the limit", Some(room));
    if requested > limit {
        explanation.conclude(
            Cause::BufferTooLarge,
            "This one request is larger than the allocator's whole limit.",
        );
        explanation.advise_splitting();
    } else if room >= requested && room >= limit / 20 {
        explanation.conclude(
            Cause::Fragmentation,
            format!(
                "{} is left under the limit, but no single piece of it is large enough.",
                human_bytes(room)
            ),
        );
        advise_on_fragments(&mut explanation);
        explanation.advise_setting(
            "With TensorFlow on CUDA, the same is:",
            [("TF_GPU_ALLOCATOR", "cuda_malloc_async".to_owned())],
        );
    } else {
        let needed = human_bytes(allocated + requested);
        explanation.conclude(
            Cause::DoesNotFit,
            format!(
                "Live tensors and the request come to {needed}, against a limit of {}.",
                human_bytes(limit)
            ),
        );
        explanation.figure("shortfall_bytes", requested.checked_sub(room));
        explanation.advise_shrinking(requested.checked_sub(room));
    }
    explanation.advise("If the limit is far below the GPU's size, another process held memory at the start, or a memory fraction is set.");
    explanation
}

pub(super) fn advise_on_fragments(explanation: &mut Explanation) {
    explanation.advise_setting(
        "With JAX on CUDA, let the driver's allocator place the buffers:",
        [("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async".to_owned())],
    );
}
