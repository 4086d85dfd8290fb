use crate::support::binary::Sandbox;
use crate::{GIB, explain, explain_in};

const HIGH: &str = "PYTORCH_MPS_HIGH_WATERMARK_RATIO";

fn message(heaps: f64, other: f64, limit: f64, requested: f64) -> String {
    format!(
        "RuntimeError: MPS backend out of memory (MPS allocated: {heaps:.2} GiB, other allocations: {other:.2} GiB, \
         max allowed: {limit:.2} GiB). Tried to allocate {requested:.2} GiB on private pool. Use {HIGH}=0.0 to disable it."
    )
}

fn both_ratios(high: &str, low: &str) -> String {
    format!("{HIGH}={high} PYTORCH_MPS_LOW_WATERMARK_RATIO={low}\"")
}

#[test]
fn at_the_default_limit_the_job_does_not_fit() {
    let text = message(16.0, 1.5, 18.13, 1.0);
    for text in [
        text.replace("GiB", "GB"),
        text.replace("1.50", "1,50"),
        text,
    ] {
        explain(&text)
            .cause("does-not-fit")
            .figure("allocated_bytes", 16 * GIB)
            .figure("other_bytes", 3 * GIB / 2)
            .figure("requested_bytes", GIB)
            .says("Free at least 378.88 MiB")
            .says("No setting will")
            .says("10.67 GiB")
            .never_says("ALLOC_CONF");
    }
}

#[test]
fn far_below_the_limit_metal_refused() {
    explain(&message(0.0, 0.0, 7.93, 0.25))
        .cause("device-refused")
        .says("CPU");
    explain(&message(2.0, 0.5, 18.13, 0.25)).cause("device-refused");
    explain("MPS backend out of memory (MPS allocated: 512.00 MB). Tried to allocate 64 bytes on shared pool.").cause("device-refused");
}

#[test]
fn a_lowered_ratio_is_raised_with_a_low_one_beside_it() {
    let text = message(7.0, 0.25, 7.47, 1.0);
    explain(&text)
        .cause("limit-too-low")
        .says(&both_ratios("0.8", "0.64"))
        .says("a guess");
    explain_in(Sandbox::new(), &text, &["--device", "mac-32gb"])
        .says(&both_ratios("0.4", "0.32"))
        .never_says("a guess");
    explain_in(Sandbox::new().env(HIGH, "1.4"), &text, &[]).says(&both_ratios("1.55", "1.24"));
    // No ratio that PyTorch takes would be enough.
    explain_in(
        Sandbox::new().env(HIGH, "1.4"),
        &message(7.0, 0.25, 7.47, 5.0),
        &[],
    )
    .cause("does-not-fit");
}

#[test]
fn an_unknown_limit_is_not_guessed() {
    explain(&message(22.0, 0.5, 23.11, 1.0))
        .cause("does-not-fit")
        .says("raise it by at least 2%");
}

#[test]
fn other_allocations_are_this_process() {
    explain(&message(6.0, 12.0, 18.13, 0.5))
        .cause("outside-allocator")
        .says("not other programs")
        .says("empty_cache");
}

#[test]
fn the_size_of_the_request_matters() {
    explain(&message(10.0, 0.5, 18.13, 9.0))
        .cause("does-not-fit")
        .says("50% of the limit")
        .says("slice");
    explain(&message(1.0, 0.5, 18.13, 20.0)).cause("buffer-too-large");
    explain(&message(17.0, 2.0, 18.13, 0.01)).says("not the culprit");
    explain("Invalid buffer size: 40.00 GB")
        .cause("buffer-too-large")
        .figure("requested_bytes", 40 * GIB)
        .says("No setting will help");
}

#[test]
fn growth_shows_over_several_messages() {
    let log = [15.0, 16.0, 17.0]
        .map(|heaps| message(heaps, 0.5, 18.13, 3.0))
        .join("\n");
    explain(&log)
        .figure("allocated_bytes", 17 * GIB)
        .says("grew from 15.00 GiB to 17.00 GiB")
        .says("3 such messages")
        .cause("does-not-fit");
}

#[test]
fn a_limit_beside_a_ratio_of_zero_means_that_it_never_arrived() {
    let text = message(17.0, 0.5, 18.13, 1.0);
    explain_in(Sandbox::new().env(HIGH, "0.0"), &text, &[])
        .cause("bad-setting")
        .says("never reached");
    explain(&format!("!export {HIGH}=0.0\n2031-01-01 {text}"))
        .cause("bad-setting")
        .says("set to 0,");
    explain(&format!("os.environ['{HIGH}'] = '0.7'\n{text}")).cause("bad-setting");
    explain_in(Sandbox::new().env(HIGH, "1.7"), &text, &[]).cause("does-not-fit");
}

#[test]
fn without_a_limit_the_machine_is_exhausted() {
    explain("MPS backend out of memory (MPS allocated: 60.00 GiB, other allocations: 1.00 GiB). Tried to allocate 4.00 GiB on private pool.")
        .cause("does-not-fit")
        .says(&both_ratios("1.7", "1.36"));
    // Cut short, it does not show whether there was a limit.
    explain("MPS backend out of memory (MPS allocated: 60.00 GiB, other allocations: 1.00 GiB")
        .cause("unknown");
}

#[test]
fn bad_ratios_get_a_pair_that_works() {
    let low = "RuntimeError: invalid low watermark ratio 1.4\n2031-01-01 done";
    explain(low)
        .cause("bad-setting")
        .says("need not have typed 1.4");
    explain(&format!("$ {HIGH}=0.5 python a.py\n{low}")).says(&both_ratios("0.5", "0.4"));
    explain("invalid high watermark ratio 80")
        .cause("bad-setting")
        .says(&both_ratios("0.8", "0.64"));
    explain("invalid high watermark ratio 2.5")
        .says("but is 2.5")
        .says(&both_ratios("1.7", "1.36"));
    explain("invalid low watermark ratio -1")
        .says("but is -1")
        .says(&both_ratios("1.7", "1.36"));
}

#[test]
fn tuning_is_offered_only_where_gaps_could_be_what_is_missing() {
    let error = |heaps: &str, requested: &str| {
        explain(&format!(
            "MPS backend out of memory (MPS allocated: {heaps} GiB, other allocations: 384.00 KiB, \
             max allowed: 18.13 GiB). Tried to allocate {requested} GiB on private pool."
        ))
    };
    let tune = "allocconf tune trace.csv --target pytorch-mps";
    error("17.94", "1.17").cause("does-not-fit").says(tune);
    error("15.00", "12.00")
        .cause("does-not-fit")
        .never_says(tune);
}

#[test]
fn a_command_buffer_that_metal_could_not_run_is_recognised() {
    explain("Error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)")
        .cause("device-refused")
        .says("PYTORCH_MPS_HIGH_WATERMARK_RATIO=1 PYTORCH_MPS_LOW_WATERMARK_RATIO=0.8");
}
