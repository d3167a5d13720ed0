//! One timer for a deadline that keeps moving.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use monoio::time::{Sleep, sleep_until};

/// One task's timer. It is not reset when the deadline moves later, as it does with every token.
pub struct Alarm {
    sleep: RefCell<Pin<Box<Sleep>>>,
    /// When the timer wakes the task, if it is set.
    wakes_at: Cell<Option<Instant>>,
}

impl Default for Alarm {
    fn default() -> Self {
        Self {
            sleep: RefCell::new(Box::pin(sleep_until(Instant::now().into()))),
            wakes_at: Cell::new(None),
        }
    }
}

impl Alarm {
    /// Ready once `deadline` has passed. The task may be woken earlier than that.
    ///
    /// `now` must have been read since the task last woke.
    pub fn poll(&self, now: Instant, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        if deadline <= now {
            return Poll::Ready(());
        }
        let wakes_in_time = |at| now < at && at <= deadline;
        if self.wakes_at.get().is_some_and(wakes_in_time) {
            return Poll::Pending;
        }
        let mut sleep = self.sleep.borrow_mut();
        sleep.as_mut().reset(deadline.into());
        let poll = sleep.as_mut().poll(cx);
        self.wakes_at.set(poll.is_pending().then_some(deadline));
        poll
    }
}
