//! The id that names a request in its reply, its charge and the log.

use std::fmt;
use std::str::FromStr;

/// 48 bits of Unix milliseconds, then 80 random bits, so that ids sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u128);

impl RequestId {
    const RANDOM_BITS: u32 = 80;

    pub fn new(unix_millis: u64, random: u128) -> Self {
        let random = random & ((1 << Self::RANDOM_BITS) - 1);
        Self((u128::from(unix_millis) << Self::RANDOM_BITS) | random)
    }

    pub fn unix_millis(self) -> u64 {
        (self.0 >> Self::RANDOM_BITS) as u64
    }

    /// The digits alone, to which each API adds a prefix of its own.
    pub fn hex(self) -> [u8; 32] {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0.to_be_bytes(), &mut digits).expect("16 bytes are 32 digits");
        digits
    }
}

/// The form in which clients and operators see the id.
impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "req_{:032x}", self.0)
    }
}

impl serde::Serialize for RequestId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads the digits after any prefix, so that a reply's own `id` names its request too.
impl FromStr for RequestId {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let digits = typed.trim().rsplit(['_', '-']).next().unwrap_or_default();
        let mut bytes = [0; 16];
        hex::decode_to_slice(digits, &mut bytes)
            .map_err(|_| "a request id is req_ and 32 hexadecimal digits")?;
        Ok(Self(u128::from_be_bytes(bytes)))
    }
}
