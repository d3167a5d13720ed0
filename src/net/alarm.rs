//! One timer for a deadline that keeps moving.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use monoio::time::{Sleep, sleep_until};

/// A deadline that moves later, as it does with every token, does not touch the timer wheel.
pub struct Alarm(RefCell<Pin<Box<Sleep>>>);

impl Default for Alarm {
    fn default() -> Self {
        Self(RefCell::new(Box::pin(sleep_until(Instant::now().into()))))
    }
}

impl Alarm {
    /// Ready once `deadline` has passed. The task may be woken earlier than that.
    pub fn poll(&self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let mut sleep = self.0.borrow_mut();
        if deadline < sleep.deadline().into_std() {
            sleep.as_mut().reset(deadline.into());
        }
        while sleep.as_mut().poll(cx).is_ready() {
            if deadline <= Instant::now() {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline.into());
        }
        Poll::Pending
    }
}
