//! Regular expressions whose compiling and matching spend from a work budget.
//!
//! The regex engines cannot be stopped in mid-match, and their limit on backtracking leaves out the
//! text that a look-around reads. So libraries parse a pattern, and the matching is done here.

mod builder;
mod matcher;
mod program;

pub use builder::PATTERNS_BYTES_MAX;
pub use matcher::Matcher;
pub use program::Pattern;
