//! Sweeps over the ways that a text is mangled, which are too many to run as processes.

use super::*;

const MESSAGES: [&str; 17] = [
    "RuntimeError: MPS backend out of memory (MPS allocated: 15.10 GB, other allocations: 2.45 GB, max allowed: 18.13 GB). \
     Tried to allocate 812.50 MB on private pool. Use PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0 to disable the limit.",
    "MPS backend out of memory (MPS allocated: 52.25 GiB, other allocations: 1.75 GiB). Tried to allocate 256 bytes on shared pool.",
    "RuntimeError: Invalid buffer size: 41.25 GiB",
    "CUDA out of memory. Tried to allocate 1.50 GiB (GPU 1; 11.17 GiB total capacity; 7.25 GiB already allocated; \
     310.50 MiB free; 3.20 GiB cached)",
    "CUDA out of memory. Tried to allocate 1.50 GiB (GPU 0; 23.70 GiB total capacity; 10.25 GiB already allocated; \
     12.10 GiB free; 11.85 GiB allowed; 10.75 GiB reserved in total by PyTorch)",
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.25 GiB. GPU 2 has a total capacity of 79.15 GiB of which \
     1.05 GiB is free. Process 31337 has 20.10 GiB memory in use. Process 808 has 414.00 MiB memory in use. Including \
     non-PyTorch memory, this process has 57.55 GiB memory in use. 75.19 GiB allowed; Of the allocated memory 55.30 GiB is \
     allocated by PyTorch, with 2.60 GiB allocated in private pools (e.g., CUDA Graphs), and 1.45 GiB is reserved by PyTorch \
     but unallocated.",
    "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated     : 7.10 GiB\n\
     Requested               : 1.30 GiB\nDevice limit            : 24.00 GiB\nFree (according to CUDA): 15.20 GiB\n\
     PyTorch limit (set by user-supplied memory fraction)\n                        : 7.20 GiB",
    "out of memory allocating 1.50 GiB: a new heap would pass the high watermark (allocated 12.00 GiB, reserved 17.25 GiB, \
     other allocations 0 B, limit 18.13 GiB)",
    "ValueError: Free memory on device cuda:0 (12.50/40.00 GiB) on startup is less than desired GPU memory utilization",
    "ValueError: To serve at least one request with the model's max seq len (65536), (8.00 GiB KV cache is needed, which is \
     larger than the available KV cache memory (2.50 GiB). Based on the available memory, the estimated maximum model length is 20480.",
    "Error: model requires more system memory (20.50 GiB) than is available (12.00 GiB)",
    "Attempting to allocate 21474836480 bytes which is greater than the maximum allowed buffer size of 8589934592 bytes.",
    "Ran out of memory in memory space hbm. Used 19.50G of 15.50G hbm. Exceeded hbm capacity by 4.00G.",
    "Error allocating device buffer: Attempting to allocate 256.00M. That was not possible. There are 64.00M free.",
    "XPU out of memory. Tried to allocate 3.00 GiB (GPU 0; 11.50 GiB total capacity; 10.25 GiB already allocated; \
     10.50 GiB reserved in total by PyTorch)",
    "{'bytes_in_use': 11811160064, 'bytes_limit': 12884901888, 'num_allocs': 10, 'pool_bytes': 12884901888}",
    "OrderedDict([('allocated_bytes.all.current', 4294967296), ('num_alloc_retries', 0), ('num_ooms', 0), \
     ('reserved_bytes.all.current', 8589934592)])",
];

/// `#` stands for a number that changes from line to line.
const PREFIXES: [&str; 13] = [
    "",
    "[rank#]: ",
    "[default0]:",
    "[1,0]<stderr>:",
    "2031-04-05 10:11:#,25# - trainer - ERROR - ",
    "(Worker_TP0 pid=92#) ERROR 04-05 10:11:1# [executor.py:826] ",
    "\x1b[36m(Actor pid=77)\x1b[0m ",
    "web-1  | ",
    "E       ",
    "3: ",
    "> ",
    "ERROR:root:",
    "2031-04-05T10:11:12.000#Z ",
];

fn read(text: &str) -> Option<Explanation> {
    let explanation = explain(text, &Environment::default(), None).unwrap();
    explanation.map(|it| Explanation { site: None, ..it })
}

fn wrapped_anywhere(text: &str, width: usize) -> Vec<String> {
    let lines = text.lines().flat_map(|line| line.as_bytes().chunks(width));
    lines
        .map(|line| String::from_utf8_lossy(line).into_owned())
        .collect()
}

fn wrapped_at_spaces(text: &str, width: usize) -> Vec<String> {
    textwrap::wrap(text, width)
        .into_iter()
        .map(Into::into)
        .collect()
}

#[test]
fn wrapping_and_prefixes_change_nothing() {
    let mut random = fastrand::Rng::with_seed(5);
    for message in MESSAGES {
        let expected = read(message);
        assert!(
            expected.as_ref().is_some_and(|it| !it.figures.is_empty()),
            "{message}"
        );
        for width in 24..110 {
            for lines in [
                wrapped_anywhere(message, width),
                wrapped_at_spaces(message, width),
            ] {
                for prefix in ["", PREFIXES[random.usize(..PREFIXES.len())]] {
                    let line = |(line, number): (&String, usize)| {
                        format!("{}{line}\n", prefix.replace('#', &number.to_string()))
                    };
                    let text: String = lines.iter().zip(8..).map(line).collect();
                    assert_eq!(read(&text), expected, "\n{text}");
                }
            }
        }
    }
}

#[test]
fn escapes_frames_and_tracebacks_change_nothing() {
    for message in MESSAGES {
        let lines = wrapped_at_spaces(message, 50);
        let each = |before: &str, after: &str| -> String {
            lines
                .iter()
                .flat_map(|line| [before, line, after])
                .collect()
        };
        let coloured = each("\x1b[1;31m", "\x1b[0m\n");
        let json = serde_json::json!({ "level": "error", "text": coloured }).to_string();
        let twice = serde_json::json!([json]).to_string();
        let traceback = format!(
            "Traceback (most recent call last):\n  File \"C:\\new\\train.py\", line 7, in step\n    \
             if 'CUDA out of memory' in str(e): log({{'step': 1}})\n{message}\n2031-04-05 exit status 1"
        );
        let framed = each("│ ", "   │\n");
        for text in [
            json,
            twice,
            traceback,
            framed,
            each("", "<br>"),
            coloured,
            message.replace(' ', "\u{a0}"),
        ] {
            assert_eq!(read(&text), read(message), "\n{text}");
        }
    }
}

#[test]
fn a_cut_never_gives_a_wrong_figure() {
    let stated = [
        "requested_bytes",
        "allocated_bytes",
        "capacity_bytes",
        "free_bytes",
        "limit_bytes",
        "unused_bytes",
    ];
    for message in MESSAGES {
        let whole = read(message).unwrap().figures;
        // Text that starts within the digits before a decimal point cannot be told from a whole number.
        let is_unambiguous = |&start: &usize| {
            let rest = message[start..].trim_start_matches(|c: char| c.is_ascii_digit());
            !message[..start].ends_with(|c: char| c.is_ascii_digit())
                || !rest.starts_with('.')
                || rest.len() == message.len() - start
        };
        let heads = (0..message.len()).map(|end| &message[..end]);
        let tails = (0..message.len())
            .filter(is_unambiguous)
            .map(|start| &message[start..]);
        for text in heads.chain(tails) {
            let Some(explanation) = read(text) else {
                continue;
            };
            assert!(
                !explanation.advice.is_empty() && !explanation.reason.is_empty(),
                "{text}"
            );
            for (key, figure) in explanation
                .figures
                .iter()
                .filter(|(key, _)| stated.contains(key))
            {
                assert_eq!(Some(figure), whole.get(key), "{key} of {text}");
            }
        }
    }
}

#[test]
fn any_figures_get_an_answer() {
    let sizes = [
        "0 bytes",
        "1 bytes",
        "20.00 MiB",
        "3.00 GiB",
        "18.13 GiB",
        "80.00 GiB",
        "99999999999999999999999.00 GiB",
    ];
    let size = normalize::pattern("[0-9.]+ [MG]i?B");
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..3000 {
        let message = MESSAGES[random.usize(..15)];
        let text = size.replace_all(message, |_: &regex::Captures<'_>| {
            sizes[random.usize(..sizes.len())]
        });
        let working_set = random.choice([None, Some(1), Some(8 << 30)]).unwrap();
        let ratio = random.choice(["", "0", "1e-9", "0.6"]).unwrap();
        let environment = Environment::from_iter([(mps::HIGH, ratio)]);
        let explanation = explain(&text, &environment, working_set).unwrap().unwrap();
        assert!(!explanation.advice.is_empty(), "{text}");
        for advice in &explanation.advice {
            let is_for_us = advice.to_string().contains("PYTORCH_MPS_ALLOC_CONF");
            assert!(!is_for_us || explanation.source == heap::SOURCE, "{text}");
            if let Some((_, high)) = advice.settings.iter().find(|(name, _)| *name == mps::HIGH) {
                let [high, low] =
                    [high, &advice.settings[1].1].map(|ratio| ratio.parse::<f64>().unwrap());
                assert!(
                    0.0 < low && low <= high && high <= 2.0,
                    "{advice} for {text}"
                );
            }
        }
    }
}
