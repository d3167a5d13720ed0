//! The races of a round: one for all of it, or one for each of its parts.

use std::time::Instant;

use super::parts::PartRaces;
use super::race::{AttemptId, Race};

#[expect(
    clippy::large_enum_variant,
    reason = "a stream's race is read for every token"
)]
pub enum Races {
    None,
    /// It stays until the next round begins.
    Whole(Race),
    Parts(Box<PartRaces>),
}

impl Races {
    pub fn whole(&self) -> Option<&Race> {
        match self {
            Self::Whole(race) => Some(race),
            Self::None | Self::Parts(_) => None,
        }
    }

    pub fn whole_mut(&mut self) -> Option<&mut Race> {
        match self {
            Self::Whole(race) => Some(race),
            Self::None | Self::Parts(_) => None,
        }
    }

    /// The race that an attempt belongs to, and the attempt's id in that race.
    pub fn find(&mut self, attempt: AttemptId) -> Option<(&mut Race, AttemptId)> {
        match self {
            Self::None => None,
            Self::Whole(race) => Some((race, attempt)),
            Self::Parts(parts) => parts.race_of(attempt),
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        match self {
            Self::None => None,
            Self::Whole(race) => race.wake_at(),
            Self::Parts(parts) => parts.wake_at(),
        }
    }

    pub fn has_reached_engine(&self) -> bool {
        match self {
            Self::None => false,
            Self::Whole(race) => race.has_reached_engine(),
            Self::Parts(parts) => parts.has_reached_engine(),
        }
    }
}
