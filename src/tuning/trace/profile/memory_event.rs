//! The fields of a `[memory]` or an `[OutOfMemory]` event.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::diagnostic::text::quoted;
use crate::tuning::trace::TraceDevice;

/// Timestamps are kept to this many decimals of a microsecond. An `f64` would lose nanoseconds.
const TIME_DECIMALS: i32 = 6;

pub(super) struct MemoryEvent {
    pub(super) time: i128,
    pub(super) device: TraceDevice,
    pub(super) is_free: bool,
    pub(super) bytes: u64,
    /// A failed request has none.
    pub(super) address: Option<u64>,
    /// The allocator's total after the event, or 0.
    pub(super) total_bytes: u64,
}

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    ph: Option<&'a RawValue>,
    ts: Option<&'a RawValue>,
    args: Option<Arguments<'a>>,
}

#[derive(Deserialize)]
struct Arguments<'a> {
    #[serde(borrow, rename = "Bytes")]
    bytes: Option<&'a RawValue>,
    #[serde(rename = "Addr")]
    address: Option<&'a RawValue>,
    #[serde(rename = "Device Type")]
    kind: Option<&'a RawValue>,
    #[serde(rename = "Device Id")]
    index: Option<&'a RawValue>,
    #[serde(rename = "Total Allocated")]
    total: Option<&'a RawValue>,
}

impl MemoryEvent {
    /// `None` for an event that only has the name: a labelled span, or one without `args`.
    pub(super) fn parse(json: &[u8]) -> Result<Option<Self>, String> {
        let json = String::from_utf8_lossy(json);
        let fields: Fields<'_> = serde_json::from_str(&json).map_err(|error| {
            let error = error.to_string();
            let cause = error.split(" at line ").next().unwrap_or_default();
            format!("cannot be read: {}", quoted(cause))
        })?;
        let is_span = fields.ph.is_some_and(|phase| phase.get() == "\"X\"");
        let Some(args) = fields.args.filter(|_| !is_span) else {
            return Ok(None);
        };
        let bytes: i128 = whole("Bytes", args.bytes)?;
        let index = match args
            .index
            .map_or(Ok(-1), |id| whole::<i16>("Device Id", Some(id)))?
        {
            ..0 => None,
            index => Some(u8::try_from(index).map_err(|_| "has a `Device Id` above 255")?),
        };
        let address = args.address.map(|_| whole::<i128>("Addr", args.address));
        let time = fields
            .ts
            .and_then(|time| decimal(time.get(), TIME_DECIMALS));
        Ok(Some(Self {
            time: time.ok_or("has no number for `ts`")?.0,
            device: TraceDevice::new(whole("Device Type", args.kind)?, index),
            is_free: bytes < 0,
            bytes: (bytes.unsigned_abs().try_into())
                .map_err(|_| "has more `Bytes` than fit in 64 bits")?,
            // A high address may be written as a negative number.
            address: address.transpose()?.map(|address| address as u64),
            total_bytes: whole("Total Allocated", args.total).unwrap_or(0),
        }))
    }
}

fn whole<T: TryFrom<i128>>(name: &str, value: Option<&RawValue>) -> Result<T, String> {
    let text = value.ok_or_else(|| format!("has no `{name}`"))?.get();
    let number = decimal(text, 0).filter(|&(_, is_exact)| is_exact);
    number
        .and_then(|(number, _)| number.try_into().ok())
        .ok_or_else(|| {
            format!(
                "has {} for `{name}`, which is no whole number in range",
                quoted(text)
            )
        })
}

/// A JSON number, quoted or not, times ten to the `decimals`, and whether no digit was cut off.
fn decimal(text: &str, decimals: i32) -> Option<(i128, bool)> {
    let text = text.trim_matches('"');
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (sign, mantissa) = mantissa
        .strip_prefix('-')
        .map_or((1, mantissa), |rest| (-1, rest));
    let (units, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if units.is_empty() {
        return None;
    }
    let mut places =
        units.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(decimals);
    let (mut number, mut is_exact) = (0_i128, true);
    for digit in units.chars().chain(fraction.chars()) {
        let digit = digit.to_digit(10)?;
        if places > 0 {
            number = number.checked_mul(10)?.checked_add(digit.into())?;
            places -= 1;
        } else {
            is_exact &= digit == 0;
        }
    }
    let scale = 10_i128.checked_pow(places.max(0) as u32)?;
    Some((sign * number.checked_mul(scale)?, is_exact))
}
