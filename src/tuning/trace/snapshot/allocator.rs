//! Reads what a snapshot says of the allocator: its segments, streams and settings.
//!
//! Only the CUDA model needs these, so a part that is missing or malformed is left out. The model
//! then starts from an empty GPU, and says so.

use super::Snapshot;
use super::values::Value;
use crate::tuning::trace::recording::{Event, Owner, Recording, SMALL_SEGMENT, Segment};

impl Snapshot<'_> {
    pub(super) fn stream(self, dict: Value) -> u64 {
        self.number(dict, "stream").unwrap_or(0)
    }

    /// One of the `segments` at the dump, whose blocks add up to `size`.
    pub(super) fn dumped_segment(self, dict: Value, size: u64) -> Option<Segment> {
        let is_expandable = self.boolean(dict, "is_expandable") == Some(true);
        let mut segment = self.segment(dict, self.number(dict, "address")?, size, is_expandable);
        if let Ok(kind) = self.string(dict, "segment_type") {
            segment.is_small = kind == Some("small");
        }
        let pool_id = self.0.get(dict, "segment_pool_id");
        if let Some(&[first, second]) = pool_id.and_then(|pair| self.0.list(pair)) {
            segment.owner.pool_id = self.0.number(first).zip(self.0.number(second))?;
        }
        Some(segment)
    }

    pub(super) fn segment_event(self, event: Value, action: Option<&str>) -> Option<Event> {
        let (address, size) = (self.number(event, "addr")?, self.number(event, "size")?);
        let segment = |is_expandable| Box::new(self.segment(event, address, size, is_expandable));
        match action? {
            "segment_alloc" => Some(Event::Reserve(segment(false))),
            "segment_map" => Some(Event::Reserve(segment(true))),
            "segment_free" => Some(Event::Release(segment(false))),
            "segment_unmap" => Some(Event::Release(segment(true))),
            _ => None,
        }
    }

    /// Notes the settings in force. The recorded string is only the last one that was
    /// parsed: `expandable_segments` may be on from an earlier one, or off for lack of support.
    pub(super) fn add_settings(self, root: Value, segments: &[Segment], recording: &mut Recording) {
        let settings = (self.0.get(root, "allocator_settings")).unwrap_or(Value::OTHER);
        let text = self.0.get(settings, "PYTORCH_CUDA_ALLOC_CONF");
        let text = text.and_then(|text| self.0.conf_string(text)).unwrap_or("");
        let text = text.replace(' ', "");
        let mut pairs: Vec<String> = (text.split(','))
            .filter(|pair| !pair.is_empty() && !pair.starts_with("expandable_segments:"))
            .map(String::from)
            .collect();
        let has_pages = segments.iter().any(|it| it.expandable_from.is_some());
        let is_asked = text.contains("expandable_segments:True");
        let is_expandable =
            (self.boolean(settings, "expandable_segments")).unwrap_or(has_pages || is_asked);
        recording.lacks_expandable_segments =
            !is_expandable && (is_asked || self.0.has_windows_paths());
        pairs.extend(is_expandable.then(|| "expandable_segments:True".into()));
        if !text.contains("max_split_size_mb:") {
            let bytes = self.number(settings, "max_split_size");
            let bytes = bytes.filter(|bytes| (20 << 20..1 << 50).contains(bytes));
            pairs.extend(bytes.map(|bytes| format!("max_split_size_mb:{}", bytes >> 20)));
        }
        recording.settings = pairs.join(",");
    }

    fn segment(self, dict: Value, address: u64, size: u64, is_expandable: bool) -> Segment {
        Segment {
            address,
            size,
            owner: Owner {
                stream: self.stream(dict),
                pool_id: (0, 0),
            },
            is_small: size == SMALL_SEGMENT,
            expandable_from: is_expandable.then_some(address),
        }
    }

    fn number(self, dict: Value, key: &str) -> Option<u64> {
        self.0.number(self.0.get(dict, key)?)
    }

    fn boolean(self, dict: Value, key: &str) -> Option<bool> {
        self.0.boolean(self.0.get(dict, key)?)
    }
}
