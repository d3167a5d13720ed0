//! An embedding, kept as the base64 text that it arrives and usually leaves in.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json::{FRACTION_BYTES_MAX, RawJson, fractions};

/// A squared length this close to 1 is unit length, within the rounding of 32-bit sums.
const UNIT_TOLERANCE: f32 = 2e-5;
/// So many sums are kept apart, which lets the compiler use vector instructions.
const LANES: usize = 16;
const NUMBER_BYTES: usize = size_of::<f32>();

static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VectorEncoding {
    Float,
    Base64,
}

impl VectorEncoding {
    /// The most that a vector takes in JSON.
    pub fn bytes_max(self, dimensions: usize) -> usize {
        2 + match self {
            Self::Float => dimensions * FRACTION_BYTES_MAX,
            Self::Base64 => (dimensions * NUMBER_BYTES).div_ceil(3) * 4,
        }
    }
}

/// A vector of unit length, as a JSON string: the base64 of its little-endian 32-bit floats.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector(RawJson);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VectorFlaw {
    Malformed,
    /// All its numbers are zero, or one is not finite.
    NoDirection,
}

impl Vector {
    /// Scales the numbers to unit length.
    pub fn from_numbers(numbers: &[f32]) -> Result<Self, VectorFlaw> {
        let squares = numbers.iter().map(|&it| f64::from(it).powi(2));
        let length = squares.sum::<f64>().sqrt();
        if !length.is_normal() {
            return Err(VectorFlaw::NoDirection);
        }
        let scaled = numbers.iter().map(|&it| (f64::from(it) / length) as f32);
        let bytes: Vec<u8> = scaled.flat_map(f32::to_le_bytes).collect();
        let mut quoted = String::with_capacity(VectorEncoding::Base64.bytes_max(numbers.len()));
        quoted.push('"');
        BASE64.encode_string(bytes, &mut quoted);
        quoted.push('"');
        Ok(Self(RawJson(quoted.into())))
    }

    /// Takes a JSON string with no escapes. It is kept as it is if its vector has unit length.
    pub fn from_base64(quoted: Bytes, scratch: &mut Vec<u8>) -> Result<Self, VectorFlaw> {
        let numbers = decode(&quoted, scratch).ok_or(VectorFlaw::Malformed)?;
        if (squared_length(numbers) - 1.0).abs() <= UNIT_TOLERANCE {
            return Ok(Self(RawJson(quoted)));
        }
        Self::from_numbers(&floats(numbers))
    }

    pub fn dimensions(&self) -> usize {
        // Padding adds less than one number.
        (self.0.as_bytes().len() - 2) / 4 * 3 / NUMBER_BYTES
    }

    pub fn numbers(&self) -> Vec<f32> {
        floats(decode(self.0.as_bytes(), &mut Vec::new()).unwrap_or_default())
    }

    /// Its first dimensions, at unit length again.
    pub fn cut(&self, dimensions: usize) -> Result<Self, VectorFlaw> {
        let mut numbers = self.numbers();
        numbers.truncate(dimensions);
        Self::from_numbers(&numbers)
    }

    /// One minus the cosine, or `None` if the dimensions differ.
    pub fn distance(&self, other: &Self) -> Option<f64> {
        let pairs = self.numbers().into_iter().zip(other.numbers());
        let cosine: f64 = pairs.map(|(a, b)| f64::from(a) * f64::from(b)).sum();
        (self.dimensions() == other.dimensions()).then_some((1.0 - cosine).max(0.0))
    }

    pub fn into_json(self, encoding: VectorEncoding) -> RawJson {
        if encoding == VectorEncoding::Base64 {
            return self.0;
        }
        let mut scratch = Vec::new();
        let numbers = decode(self.0.as_bytes(), &mut scratch).unwrap_or_default();
        RawJson(fractions(numbers).into())
    }
}

impl Serialize for Vector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let quoted = String::from_utf8_lossy(self.0.as_bytes());
        serializer.serialize_str(quoted.trim_matches('"'))
    }
}

impl<'de> Deserialize<'de> for Vector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let quoted = format!("\"{}\"", String::deserialize(deserializer)?);
        let vector = Self::from_base64(quoted.into(), &mut Vec::new());
        vector.map_err(|_| serde::de::Error::custom("it is no vector"))
    }
}

fn decode<'a>(quoted: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [[u8; NUMBER_BYTES]]> {
    let text = quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    scratch.resize(base64::decoded_len_estimate(text.len()), 0);
    let len = BASE64.decode_slice(text, scratch).ok()?;
    let (numbers, rest) = scratch[..len].as_chunks();
    rest.is_empty().then_some(numbers)
}

fn floats(numbers: &[[u8; NUMBER_BYTES]]) -> Vec<f32> {
    numbers.iter().copied().map(f32::from_le_bytes).collect()
}

fn squared_length(numbers: &[[u8; NUMBER_BYTES]]) -> f32 {
    let square = |&number: &[u8; NUMBER_BYTES]| f32::from_le_bytes(number).powi(2);
    let (blocks, rest) = numbers.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for block in blocks {
        for (sum, number) in sums.iter_mut().zip(block) {
            *sum += square(number);
        }
    }
    sums.into_iter().chain(rest.iter().map(square)).sum()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn quoted(numbers: &[f32]) -> Bytes {
        let bytes: Vec<u8> = numbers.iter().flat_map(|it| it.to_le_bytes()).collect();
        format!("\"{}\"", base64::prelude::BASE64_STANDARD.encode(bytes)).into()
    }

    fn read(quoted: Bytes) -> Result<Vector, VectorFlaw> {
        Vector::from_base64(quoted, &mut Vec::new())
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn any_vector_gets_unit_length_and_is_then_passed_on_untouched(
            numbers in vec(-1.0f32..1.0, 1..100),
            scale in prop::sample::select(&[1e-30f32, 1e-3, 1.0, 1e30][..]),
        ) {
            let scaled: Vec<_> = numbers.iter().map(|it| it * scale).collect();
            let vector = read(quoted(&scaled)).unwrap();
            let length = numbers.iter().map(|it| it * it).sum::<f32>().sqrt();
            prop_assert_eq!(vector.dimensions(), numbers.len());
            for (unit, number) in vector.numbers().iter().zip(&numbers) {
                prop_assert!((unit - number / length).abs() < 1e-4);
            }

            let unit = quoted(&vector.numbers());
            let passed = read(unit.clone()).unwrap().into_json(VectorEncoding::Base64);
            prop_assert_eq!(passed.0.as_ptr(), unit.as_ptr());
            let json = vector.clone().into_json(VectorEncoding::Float);
            prop_assert!(json.0.len() <= VectorEncoding::Float.bytes_max(numbers.len()));
            prop_assert_eq!(serde_json::from_slice::<Vec<f32>>(&json.0).unwrap(), vector.numbers());
        }
    }

    #[test]
    fn what_is_no_direction_is_refused() {
        for numbers in [&[][..], &[0.0, -0.0], &[1.0, f32::NAN], &[f32::INFINITY]] {
            assert_eq!(read(quoted(numbers)), Err(VectorFlaw::NoDirection));
        }
        for text in ["\"AAA=\"", "\"!!!!\"", "7", "\""] {
            assert_eq!(read(text.into()), Err(VectorFlaw::Malformed));
        }
    }
}
