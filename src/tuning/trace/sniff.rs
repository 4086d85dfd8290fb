//! Detects a file's format from its first bytes.

use super::TraceError;

/// The number that `torch.save` pickles first in its older format, without the protocol header.
const LEGACY_CHECKPOINT: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// Refuses the kinds of file that people pass by mistake, and says what each is.
pub(super) fn refuse_other_files(start: &[u8]) -> Result<(), TraceError> {
    let opens_with = |part: &[u8]| start.windows(part.len()).take(512).any(|at| at == part);
    let checkpoint = "this was written by `torch.save`; write a snapshot with \
                      `torch.cuda.memory._dump_snapshot(path)` instead";
    let advice = match start {
        [b'P', b'K', 3, 4, ..] if opens_with(b"/data.pkl") => checkpoint,
        [0x80, ..] if opens_with(LEGACY_CHECKPOINT) => checkpoint,
        [b'P', b'K', 3, 4, ..] => {
            "this is a zip archive or a workbook; unpack it, or save the trace as CSV"
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', b'1', ..] => {
            "this is compressed, but not with gzip; unpack it first"
        }
        [0x1f, 0x8b, ..] => "this is compressed with gzip twice; unpack it once",
        _ if matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")) => {
            "this is a tar archive; unpack it first"
        }
        _ => return Ok(()),
    };
    Err(TraceError::new(None, advice))
}

pub(super) fn is_pickle(start: &[u8]) -> bool {
    let is_name = |line: &[u8]| {
        let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.".contains(byte);
        !line.is_empty() && line.iter().all(is_letter)
    };
    match start {
        [0x80, 2..=8, ..] => true,
        // Protocols 0 and 1 have no header. They open with a container, or with a function's name.
        [b'(', b'd' | b'l', b'p', b'0' | b'1', b'\n', ..] | [b'}' | b']', b'q', 0 | 1, ..] => true,
        [b'c', rest @ ..] => {
            let mut lines = rest.split(|&byte| byte == b'\n');
            lines.by_ref().take(2).all(is_name)
                && matches!(
                    lines.next(),
                    Some([b'(' | b')', ..] | [b'p', b'0'] | [b'q', 0, ..])
                )
        }
        _ => false,
    }
}

/// A title such as `[run 1]` above a CSV header is not JSON.
pub(super) fn is_json(text: &[u8]) -> bool {
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), None | Some(b'"' | b'}')) | (Some(b'['), None | Some(b'{' | b'[' | b']'))
    )
}
