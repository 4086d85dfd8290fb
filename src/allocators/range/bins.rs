//! Size classes, and a bitmap that finds the next class in use.

/// Each power of two has 2^5 bins.
const STEP_BITS: u32 = 5;

/// More than the bins of all 64-bit sizes, and a power of two so that indices can be masked.
pub(super) const BIN_COUNT: usize = 2048;

/// The logarithm of the width of the bins around `size`.
#[inline]
fn step_shift(size: u64) -> u32 {
    (size | 1 << STEP_BITS).ilog2() - STEP_BITS
}

/// The bin that holds blocks of `size` bytes.
#[inline]
pub(super) fn bin_of(size: u64) -> usize {
    let shift = step_shift(size);
    ((u64::from(shift) << STEP_BITS) + (size >> shift)) as usize % BIN_COUNT
}

/// The first bin whose every block holds `size` bytes, which must not be 0.
#[inline]
pub(super) fn first_fitting_bin(size: u64) -> usize {
    bin_of(size - 1) + 1
}

/// Rounds `size` up to where a bin starts, adding at most 1/32. It must be 1 to 2^63 x 1.5.
#[inline]
pub(crate) fn round_to_bin(size: u64) -> u64 {
    let shift = step_shift(size - 1);
    (((size - 1) >> shift) + 1) << shift
}

/// Which bins hold a block.
#[derive(Default)]
pub(super) struct Occupancy {
    words: [u64; BIN_COUNT / 64],
    nonzero_words: u64,
}

impl Occupancy {
    #[inline]
    pub(super) fn set(&mut self, bin: usize) {
        let word = bin % BIN_COUNT / 64;
        self.words[word] |= 1 << (bin % 64);
        self.nonzero_words |= 1 << word;
    }

    #[inline]
    pub(super) fn clear(&mut self, bin: usize) {
        let word = bin % BIN_COUNT / 64;
        self.words[word] &= !(1 << (bin % 64));
        self.nonzero_words &= !(u64::from(self.words[word] == 0) << word);
    }

    /// The lowest occupied bin at or above `bin`.
    #[inline]
    pub(super) fn next(&self, bin: usize) -> Option<usize> {
        let word = bin % BIN_COUNT / 64;
        let here = self.words[word] >> (bin % 64);
        if here != 0 {
            return Some(bin + here.trailing_zeros() as usize);
        }
        let word = (self.nonzero_words & (!1 << word)).trailing_zeros() as usize;
        Some(word * 64 + self.words.get(word)?.trailing_zeros() as usize)
    }

    /// The highest occupied bin.
    pub(super) fn last(&self) -> Option<usize> {
        let word = self.nonzero_words.checked_ilog2()? as usize;
        Some(word * 64 + self.words[word].ilog2() as usize)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::allocators::range::seeded(5000))]

        #[test]
        fn rounding_gives_the_start_of_the_first_fitting_bin(bits in 0..1_u64 << 63, shift in 0..63_u32) {
            let size: u64 = (bits >> shift).max(2);
            let rounded = round_to_bin(size);
            prop_assert!(rounded >= size && rounded - size <= size / 32);
            prop_assert_eq!(bin_of(rounded), first_fitting_bin(size));
            prop_assert_eq!(bin_of(rounded - 1) + 1, bin_of(rounded));
        }
    }
}
