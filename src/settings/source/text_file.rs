//! Text files as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::settings::flag::ByteSize;

/// Reads and [decodes](decode) the file at `path`, and refuses one of more than `limit` bytes.
pub(crate) fn read(path: &Path, limit: u64) -> Result<String, Diagnostics> {
    let name = || quoted(&path.to_string_lossy());
    let unreadable = |cause: &str| {
        Diagnostic::error(
            Code::UnreadableFile,
            format!("cannot read {}: {cause}", name()),
        )
    };
    let mut bytes = Vec::with_capacity(4096);
    // The size is not asked for first, since a pipe or a device has none.
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&cause(&error)))?;
    if bytes.len() as u64 > limit {
        return Err(too_large(&name(), limit).into());
    }
    Ok(decode(bytes).map_err(unreadable)?)
}

pub(crate) fn too_large(name: &str, limit: u64) -> Diagnostic {
    Diagnostic::error(
        Code::PastLimit,
        format!(
            "{name} is larger than the limit of {}",
            ByteSize(limit).to_string().replace("MiB", " MiB")
        ),
    )
}

/// An I/O error in plain words.
pub(crate) fn cause(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "there is no such file".to_owned(),
        io::ErrorKind::IsADirectory => "it is a folder".to_owned(),
        io::ErrorKind::PermissionDenied => "permission is denied".to_owned(),
        _ => error.to_string(),
    }
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark, and [cleans](clean) the text.
///
/// Bytes of an older encoding become U+FFFD. They do no harm in a comment, so the caller decides.
pub(crate) fn decode(bytes: Vec<u8>) -> Result<String, &'static str> {
    let text = match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err("it is UTF-32; save it as UTF-8");
        }
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
    };
    if text.starts_with(r"{\rtf") {
        return Err("it is rich text; save it as plain text");
    }
    if text.contains('\0') {
        return Err("it holds NUL bytes, so it is not text, or it mixes UTF-8 and UTF-16");
    }
    Ok(clean(text))
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, &'static str> {
    let (units, []) = bytes.as_chunks::<2>() else {
        return Err("it starts as UTF-16, but ends in half a character");
    };
    Ok(char::decode_utf16(units.iter().copied().map(unit))
        .map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect())
}

/// Drops byte-order marks and the end-of-file mark of DOS, and makes every line end with a line feed.
pub(super) fn clean(text: String) -> String {
    if !text.contains(['\r', '\u{feff}', '\x1a']) {
        return text;
    }
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    // A second mark comes from joining files, and a second carriage return from converting one twice.
    text.replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace("\n\u{feff}", "\n")
}
