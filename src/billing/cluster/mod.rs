//! Divides limits among the gateways of one ledger, so that each admits requests from memory.

mod claims;
mod division;
mod limit;

pub use claims::{Claimant, Claims};
#[cfg(test)]
pub use division::{Want, part_of};
pub use limit::{LimitId, LimitSource, LimitUsage, Share, SharedLimit};
