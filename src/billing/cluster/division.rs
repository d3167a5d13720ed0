//! Divides one limit among gateways by their demand.

/// An unused limit gives up its remainder once each part is this large, so that the parts are equal
/// and no gateway has to write its own down.
const EVEN_PART_MIN: u32 = 10;
/// Multiples of the golden ratio, here in 32 bits, spread evenly however few are taken.
const GOLDEN_RATIO: u32 = 0x9E37_79B9;

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub demand: u32,
    /// The gateway takes new requests, and so has a use for what nobody demands.
    pub is_serving: bool,
}

/// The part that is due to `wants[own]`. The parts never add up to more than the limit.
///
/// If there is enough, each gateway gets its demand and an even part of the rest. If not, each
/// gets a part in proportion to its demand, and `turn` decides whose is rounded up.
pub fn part_of(limit: u32, wants: &[Want], own: usize, turn: u32) -> u32 {
    let demand_before = |end: usize| -> u128 {
        let demands = wants[..end].iter().map(|it| it.demand.min(limit));
        demands.map(u128::from).sum()
    };
    let total = demand_before(wants.len());
    if total > limit.into() {
        let offset = (total * u128::from(turn.wrapping_mul(GOLDEN_RATIO))) >> u32::BITS;
        let parts_before = |end| (demand_before(end) * u128::from(limit) + offset) / total;
        return (parts_before(own + 1) - parts_before(own)) as u32;
    }
    let demand = wants[own].demand.min(limit);
    if !wants[own].is_serving {
        return demand;
    }
    let serving = || wants.iter().enumerate().filter(|(_, it)| it.is_serving);
    let (spare, count) = (limit - total as u32, serving().count() as u32);
    let ahead = serving().filter(|&(at, it)| (it.demand, own) > (wants[own].demand, at));
    let has_remainder = total > 0 || spare / count < EVEN_PART_MIN;
    demand + spare / count + u32::from(has_remainder && (ahead.count() as u32) < spare % count)
}
