//! The simulated fleet and its traffic. These are fixed: the router is tuned, never the fleet.

use std::ops::RangeInclusive;

/// Every time below is divided by a route's speed.
pub const SPEEDS: [f64; 8] = [1.5, 4.0, 1.0, 2.0, 3.0, 1.0, 4.0, 1.5];

/// An engine works in steps. A step lasts as long as its arithmetic or its reads of memory,
/// whichever is longer.
pub const ARITHMETIC_SECONDS_PER_TOKEN: f64 = 1.0 / 5_000.0;
/// A token this far into its sequence needs twice the arithmetic.
pub const ARITHMETIC_DOUBLES_AT_TOKENS: f64 = 64_000.0;
pub const WEIGHTS_READ_SECONDS: f64 = 0.04;
/// Reading this many tokens of context takes as long as reading the weights.
pub const READS_DOUBLE_AT_TOKENS: f64 = 250_000.0;
/// Each step's length is multiplied by a factor drawn from this range.
pub const STEP_JITTER: RangeInclusive<f64> = 0.85..=1.15;
pub const STEP_TOKENS_MAX: u32 = 2_048;
/// Further requests wait, first come first served.
pub const RUNNING_MAX: usize = 16;
/// Each route's prefix cache, from which the least recently used text goes first.
pub const CACHE_TOKENS: u32 = 400_000;
pub const CACHE_BLOCK_TOKENS: u32 = 16;

/// From dispatch until the engine has the request. Not divided by speed.
pub const TRANSIT_SECONDS: RangeInclusive<f64> = 0.005..=0.025;
pub const HANG_SHARE: f64 = 0.02;
pub const HANG_SECONDS: f64 = 10.0;
pub const METRICS_POLL_SECONDS: f64 = 1.0;

/// How many gateways the runs of a cluster have.
pub const GATEWAYS: u32 = 3;

/// Conversations start at random, at the rate that gives the load.
pub const LOAD: f64 = 0.7;
pub const OVERLOAD: f64 = 1.2;
pub const WORKSPACES: u64 = 20;
pub const TURNS: RangeInclusive<u32> = 2..=12;
/// Token counts are drawn so that their logarithms are uniform.
pub const FIRST_PROMPT_TOKENS: RangeInclusive<u32> = 1_000..=100_000;
pub const FOLLOW_UP_TOKENS: RangeInclusive<u32> = 50..=4_000;
pub const REPLY_TOKENS: RangeInclusive<u32> = 30..=500;
/// A conversation ends before its prompt would pass this.
pub const PROMPT_TOKENS_MAX: u32 = 100_000;
/// From one turn's arrival to the next's, whatever became of it: every policy gets the same times.
pub const TURN_GAP_SECONDS: RangeInclusive<f64> = 10.0..=60.0;

pub const REQUESTS: usize = 5_000;
/// The first requests fill the caches, and are left out of every figure.
pub const WARM_UP_REQUESTS: usize = 500;
pub const SEED: u64 = 1;
