//! Which values can limit which flags.

use super::{ByteSize, FlagValue, Mask};

/// A value that [`min`](crate::FlagSpec::min) and [`max`](crate::FlagSpec::max) take on a flag of type `T`.
///
/// It gives a literal the flag's own type, so `5 << 30` is not worked out in `i32`, and a bound
/// that the type cannot hold does not compile:
///
/// ```compile_fail
/// allocconf::define_flags! {
///     /// The inference engine.
///     pub static ENGINE = group("runtime.engine");
///
///     /// How many threads decode at once.
///     pub static WORKERS: u8 = flag("workers", 4).max(300);
/// }
/// ```
///
/// A type of your own whose [`kind`](FlagValue::kind) is a number can implement it too.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be a bound on a flag of `{T}`")]
pub trait Bound<T>: FlagValue {}

macro_rules! bounds_of_their_own_type {
    ($($type:ty),+) => { $(impl Bound<$type> for $type {})+ };
}

bounds_of_their_own_type!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
bounds_of_their_own_type!(f32, f64, ByteSize, Mask);

// A second integer type for any of these would send literals back to `i32`.
impl Bound<f32> for i64 {}
impl Bound<f64> for i64 {}
impl Bound<ByteSize> for u64 {}
impl Bound<Mask> for u64 {}

impl<T, B: Bound<T>> Bound<Vec<T>> for B {}
impl<T, B: Bound<T>> Bound<Option<T>> for B {}
