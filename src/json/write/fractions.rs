//! Writes the numbers of an embedding, which nearly all lie between -1 and 1.
//!
//! A general writer searches for the shortest digits, and that was most of what a reply cost.
//! Here a number's size says how many decimals are enough to read back the same 32 bits.

use std::ops::Range;

use multiversion::multiversion;

use super::pieces::serialize;

/// The longest that a number is written, with its comma.
pub const FRACTION_BYTES_MAX: usize = "-0.00000123456789,".len();

/// So many numbers are turned into digits together, which lets the compiler use vector instructions.
const LANES: usize = 64;
/// Nine digits follow the point, after one more zero for each of these that a number is below.
/// The last digit is then worth less than the number's last bit.
const ZERO_BELOW: [f32; 3] = [1.0 / 64.0, 1.0 / 1024.0, 1.0 / 8192.0];
const USUAL_SIZES: Range<f32> = 1.0 / 65_536.0..1.0;
/// Adding this rounds a number, and leaves the result in the low bits.
const ROUNDER: f64 = (1u64 << 52) as f64;

/// The decimals of each of some numbers.
struct Decimals {
    zeros: [u32; LANES],
    first_digit: [u32; LANES],
    /// The other eight digits as text, in two halves.
    middle: [u32; LANES],
    last: [u32; LANES],
}

/// A JSON array of numbers from -1 to 1, each given as its little-endian bytes.
pub fn fractions(numbers: &[[u8; 4]]) -> Vec<u8> {
    let mut out = vec![0; 2 + numbers.len() * FRACTION_BYTES_MAX];
    out[0] = b'[';
    let mut len = 1;
    for numbers in numbers.chunks(LANES) {
        let mut padded = [[0; 4]; LANES];
        padded[..numbers.len()].copy_from_slice(numbers);
        let decimals = decimals(&padded);
        for (lane, &number) in padded.iter().enumerate().take(numbers.len()) {
            let number = f32::from_le_bytes(number);
            // The sign is always written, since a branch on it would be mispredicted half of the time.
            out[len] = b'-';
            len += usize::from(number.is_sign_negative());
            let room = &mut out[len..len + FRACTION_BYTES_MAX];
            len += match USUAL_SIZES.contains(&number.abs()) {
                true => decimals.write(lane, room),
                false => write_unusual(number.abs(), room),
            };
        }
    }
    out.truncate(len - usize::from(!numbers.is_empty()));
    out.push(b']');
    out
}

impl Decimals {
    /// Writes a number and a comma, and returns how many bytes they took.
    #[inline(always)]
    fn write(&self, lane: usize, out: &mut [u8]) -> usize {
        out[..5].copy_from_slice(b"0.000");
        let at = 2 + self.zeros[lane] as usize % 4;
        out[at] = b'0' + self.first_digit[lane] as u8;
        out[at + 1..at + 5].copy_from_slice(&self.middle[lane].to_le_bytes());
        out[at + 5..at + 9].copy_from_slice(&self.last[lane].to_le_bytes());
        out[at + 9] = b',';
        at + 10
    }
}

#[cold]
fn write_unusual(size: f32, out: &mut [u8]) -> usize {
    let mut text = Vec::new();
    serialize(&mut text, &size);
    text.push(b',');
    out[..text.len()].copy_from_slice(&text);
    text.len()
}

#[multiversion(targets("x86_64+avx512bw", "x86_64+avx2"))]
fn decimals(numbers: &[[u8; 4]; LANES]) -> Decimals {
    let [mut zeros, mut first_digit, mut middle, mut last] = [[0; LANES]; 4];
    for lane in 0..LANES {
        let size = f32::from_le_bytes(numbers[lane]).abs();
        let mut scale = 1e9;
        for bound in ZERO_BELOW {
            zeros[lane] += u32::from(size < bound);
            scale *= if size < bound { 10.0 } else { 1.0 };
        }
        let digits = (f64::from(size) * scale + ROUNDER).to_bits() as u32;
        first_digit[lane] = digits / 100_000_000;
        middle[lane] = four_digits(digits / 10_000 % 10_000);
        last[lane] = four_digits(digits % 10_000);
    }
    Decimals {
        zeros,
        first_digit,
        middle,
        last,
    }
}

/// The text of a number below 10,000, as little-endian bytes.
#[inline(always)]
fn four_digits(number: u32) -> u32 {
    // These products and shifts divide by 100, and then each half by 10.
    let hundreds = (number * 10_486) >> 20;
    let halves = hundreds | (number - 100 * hundreds) << 16;
    let tens = ((halves * 103) >> 10) & 0x000f_000f;
    tens | (halves - 10 * tens) << 8 | u32::from_le_bytes([b'0'; 4])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_reads_back_as_it_was() {
        let mut random = fastrand::Rng::with_seed(1);
        let powers = (0..=127).map(|exponent: u32| exponent << 23);
        let edges = powers.flat_map(|bits| [bits.saturating_sub(1), bits, bits + 1]);
        let usual = (0..50_000).map(|_| random.u32(100 << 23..127 << 23));
        let sizes = edges.chain(usual).map(f32::from_bits);
        for number in sizes.flat_map(|size| [size, -size]) {
            let json = fractions(&[number.to_le_bytes(); 2]);
            assert!(json.len() <= 1 + 2 * FRACTION_BYTES_MAX, "{number}");
            let read: [f64; 2] = serde_json::from_slice(&json).unwrap();
            assert_eq!(read.map(|it| (it as f32).to_bits()), [number.to_bits(); 2]);
        }
    }

    #[test]
    fn a_list_of_any_length_keeps_its_order() {
        for len in [0, 1, LANES - 1, LANES, 2 * LANES + 1] {
            let numbers = Vec::from_iter((0..len).map(|it| (it as f32).cos()));
            let json = fractions(&Vec::from_iter(numbers.iter().map(|it| it.to_le_bytes())));
            assert_eq!(serde_json::from_slice::<Vec<f32>>(&json).unwrap(), numbers);
        }
    }
}
