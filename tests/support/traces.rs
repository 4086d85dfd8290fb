//! Writes small traces and CUDA memory snapshots.

use serde_json::{Value, json};

/// Pickles with protocol 2, and shares nothing.
pub fn pickled(value: &Value) -> Vec<u8> {
    fn body(value: &Value) -> Vec<u8> {
        let text = |text: &str| [b"U", &[text.len() as u8][..], text.as_bytes()].concat();
        let group = |open: &[u8], items: Vec<Vec<u8>>, close: &[u8]| {
            [open, &items.concat(), close].concat()
        };
        match value {
            Value::Number(n) => [&b"\x8a\x10"[..], &n.as_i128().unwrap().to_le_bytes()].concat(),
            Value::String(word) => text(word),
            Value::Array(items) => group(b"](", items.iter().map(body).collect(), b"e"),
            Value::Object(pairs) => {
                let items = pairs
                    .iter()
                    .flat_map(|(key, value)| [text(key), body(value)]);
                group(b"}(", items.collect(), b"u")
            }
            Value::Bool(true) => vec![0x88],
            Value::Bool(false) => vec![0x89],
            Value::Null => b"N".into(),
        }
    }
    [&b"\x80\x02"[..], &body(value), b"."].concat()
}

/// A segment at the dump: its address, and its blocks' sizes, which are negative for free ones.
pub type Segment<'a> = (u64, &'a [i64]);

/// A snapshot of one device, with every address and size in MiB. An event is `ACTION ADDRESS SIZE`
/// and perhaps a stream, and `free` stands for both of its events.
pub fn cuda_snapshot(events: &[&str], segments: &[Segment<'_>], settings: &str) -> Value {
    let is_expandable = settings.contains("expandable_segments:True");
    let mut history = Vec::new();
    for event in events {
        let words: Vec<_> = event.split(' ').collect();
        let number = |index: usize| words.get(index).map_or(0, |it| it.parse::<u64>().unwrap());
        let actions = match words[0] {
            "free" => vec!["free_requested", "free_completed"],
            action => vec![action],
        };
        history.extend(actions.into_iter().map(|action| {
            json!({"action": action, "addr": number(1) << 20, "size": number(2) << 20, "stream": number(3)})
        }));
    }
    let block = |size: &i64| {
        let state = if *size < 0 {
            "inactive"
        } else {
            "active_allocated"
        };
        json!({"size": size.abs() << 20, "state": state})
    };
    let segment = |&(address, blocks): &Segment<'_>| {
        let blocks: Value = blocks.iter().map(block).collect();
        json!({"address": address << 20, "blocks": blocks, "is_expandable": is_expandable})
    };
    json!({
        "device_traces": [history],
        "segments": segments.iter().map(segment).collect::<Value>(),
        "allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": settings, "expandable_segments": is_expandable},
    })
}

/// A CSV trace from words: a number allocates that many MiB, and `-N` frees the Nth allocation.
pub fn csv_trace(words: &str) -> String {
    let mut count = 0;
    let row = |word: &str| match word.strip_prefix('-') {
        Some(id) => format!("free,{id},\n"),
        None => {
            count += 1;
            format!(
                "alloc,{count},{}\n",
                (word.parse::<f64>().unwrap() * 1048576.0) as u64
            )
        }
    };
    "op,id,bytes\n".to_owned() + &words.split(' ').map(row).collect::<String>()
}
