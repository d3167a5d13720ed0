//! One attempt's I/O: sends the request, and feeds the reply to the exchange.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Context;
use std::time::Duration;

use super::flight::Flight;
use super::local::Local;
use crate::canonical::Fault;
use crate::engine::{Delta, Reader};
use crate::exchange::AttemptId;
use crate::json::Splice;
use crate::net::{Endpoint, UpstreamBody, UpstreamError};

/// For the usage that follows the finish reason. Some upstreams never send it, and never close.
const USAGE_WAIT_MAX: Duration = Duration::from_secs(1);

/// It is read whether or not the client keeps up, or a slow client would lose its usage.
const USAGE_BYTES_MAX: usize = 64 * 1024;

pub struct Attempt<'a> {
    pub flight: &'a Flight,
    pub local: &'a Rc<Local>,
    pub id: AttemptId,
    pub route: &'a str,
    pub reader: Reader,
}

/// Why reading stopped.
enum Pause {
    Over,
    AwaitingUsage,
    Ended { clean: bool },
}

impl Attempt<'_> {
    /// Dropping the future closes the connection, which cancels the upstream's work.
    pub async fn run(&mut self, endpoint: &Endpoint, request: Splice) {
        let mut reply = match UpstreamBody::fetch(endpoint, &self.local.pool, request).await {
            Ok((head, reply)) => {
                self.reader.head(head.status.as_u16(), &head.headers);
                reply
            }
            Err(error) => {
                self.warn(&error);
                let fault = match error {
                    UpstreamError::Connect(_) => Fault::Unreachable,
                    _ => Fault::Broken,
                };
                let failed = Delta::Failed(fault);
                return self
                    .flight
                    .tell(|it, now, client| it.handle_delta(now, self.id, failed, client));
            }
        };

        let mut pause = self.read(&mut reply, 0).await;
        if let Pause::AwaitingUsage = pause {
            let rest = self.read(&mut reply, USAGE_BYTES_MAX);
            let rest = Box::pin(monoio::time::timeout(USAGE_WAIT_MAX, rest));
            pause = rest.await.unwrap_or(Pause::Ended { clean: false });
        }
        if let Pause::Ended { clean } = pause {
            self.relay(|reader, sink| reader.end(clean, sink));
        }
        if let Pause::Over | Pause::Ended { clean: true } = pause
            && let Some(trailing) = reply.release(&self.local.pool)
        {
            let local = self.local.clone();
            monoio::spawn(async move { trailing.finish(&local.pool).await });
        }
    }

    /// The first `unasked` bytes do not wait for the exchange to want them.
    async fn read(&mut self, reply: &mut UpstreamBody, mut unasked: usize) -> Pause {
        let mut awaits_usage = false;
        loop {
            let allowed = match unasked {
                0 => self.flight.read_allowance().await,
                bytes => bytes,
            };
            let (mut left, mut read) = (allowed, Ok(()));
            awaits_usage |= self.relay(|reader, sink| read = feed(reply, &mut left, reader, sink));
            unasked = unasked.saturating_sub(allowed - left);
            let more = match read {
                _ if self.reader.is_over() => return Pause::Over,
                Ok(()) if left == 0 => continue,
                Ok(()) if awaits_usage => return Pause::AwaitingUsage,
                Ok(()) => {
                    let mut filling = pin!(reply.fill());
                    let poll = |cx: &mut Context<'_>| {
                        self.reader.prefetch();
                        filling.as_mut().poll(cx)
                    };
                    poll_fn(poll).await
                }
                Err(error) => Err(error),
            };
            match more {
                Ok(true) => {}
                Ok(false) => return Pause::Ended { clean: true },
                Err(_) => return Pause::Ended { clean: false },
            }
        }
    }

    /// Gives the exchange what the reader makes of a step. True if only the usage is left.
    fn relay(&mut self, step: impl FnOnce(&mut Reader, &mut &mut dyn FnMut(Delta<'_>))) -> bool {
        let (mut awaits_usage, mut failure) = (false, None);
        self.flight.tell(|exchange, now, client| {
            let mut sink: &mut dyn FnMut(Delta<'_>) = &mut |delta| {
                match delta {
                    Delta::AwaitingUsage => awaits_usage = true,
                    Delta::Failed(fault) => failure = Some(fault),
                    _ => {}
                }
                exchange.handle_delta(now, self.id, delta, client);
            };
            step(&mut self.reader, &mut sink);
        });
        if let Some(fault) = failure {
            self.warn(&fault);
        }
        awaits_usage
    }

    fn warn(&self, error: &dyn std::fmt::Display) {
        let request_id = self.flight.tell(|exchange, _, _| exchange.id());
        tracing::warn!(%request_id, route = self.route, %error, "an attempt failed");
    }
}

/// Feeds the reader what has arrived, while it takes more and there are bytes `left`.
fn feed(
    reply: &mut UpstreamBody,
    left: &mut usize,
    reader: &mut Reader,
    sink: &mut impl FnMut(Delta<'_>),
) -> Result<(), UpstreamError> {
    while *left > 0
        && !reader.is_over()
        && let Some(run) = reply.buffered(*left)?
    {
        *left -= run.len();
        reader.feed(run, sink);
    }
    Ok(())
}
