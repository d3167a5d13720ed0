//! Puts vectors in the length and the encoding that the client asked for.

use crate::canonical::{Vector, VectorEncoding};
use crate::exchange::{Task, TaskCost};
use crate::json::RawJson;

/// Rewriting more numbers than this would hold up a shard.
const INLINE_NUMBERS_MAX: usize = 16 << 10;

pub struct Conversion {
    pub(super) vectors: Vec<Vector>,
    pub(super) dimensions: Option<u32>,
    pub(super) encoding: VectorEncoding,
}

impl Task for Conversion {
    type Output = Option<Vec<RawJson>>;

    fn cost(&self) -> TaskCost {
        let rewrites = self.dimensions.is_some() || self.encoding == VectorEncoding::Float;
        let numbers = self.vectors.iter().map(Vector::dimensions);
        match rewrites && numbers.sum::<usize>() > INLINE_NUMBERS_MAX {
            true => TaskCost::Computes,
            false => TaskCost::Trivial,
        }
    }

    /// It fails only if a vector is all zeros in the dimensions that are kept.
    fn run(self) -> Self::Output {
        let convert = |mut vector: Vector| {
            if let Some(dimensions) = self.dimensions {
                vector = vector.cut(dimensions as usize).ok()?;
            }
            Some(vector.into_json(self.encoding))
        };
        self.vectors.into_iter().map(convert).collect()
    }
}
