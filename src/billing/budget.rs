//! A budget as a series of funds, one for each period.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::funds::LeasedFunds;
use crate::store::{Day, FundsOwner, Payer, Period};

pub struct BudgetFunds {
    payer: Payer,
    period: Period,
    /// The funds of the latest periods, and of any earlier one that is still in use.
    periods: ArcSwap<Vec<Arc<LeasedFunds>>>,
}

impl BudgetFunds {
    pub fn new(payer: Payer, period: Period) -> Self {
        Self {
            payer,
            period,
            periods: ArcSwap::default(),
        }
    }

    /// The funds for a request that arrived on this day. It draws on them until it ends, since its
    /// charge counts for that day.
    pub fn on(&self, day: Day) -> Arc<LeasedFunds> {
        let first = self.period.around(day).start;
        let owner = FundsOwner::Budget(self.payer, self.period, first);
        loop {
            let periods = self.periods.load();
            if let Some(funds) = periods.iter().find(|funds| funds.owner == owner) {
                return funds.clone();
            }
            // A request that arrived just before the period may be admitted just after it.
            let previous = self.period.around(Day(first.0 - 1)).start;
            let previous = FundsOwner::Budget(self.payer, self.period, previous);
            let is_needed =
                |funds: &&Arc<LeasedFunds>| funds.owner >= previous || Arc::strong_count(funds) > 1;
            let kept = periods.iter().filter(is_needed).cloned();
            let more = kept.chain([LeasedFunds::new(owner)]).collect();
            self.periods.compare_and_swap(&periods, Arc::new(more));
        }
    }
}
