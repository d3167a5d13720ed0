//! A round that is split into parts. Each part is a race of its own, and several run at once.

use std::task::Waker;
use std::time::Instant;

use smallvec::SmallVec;

use super::meter::Meter;
use super::race::{AttemptId, AttemptStart, Lead, Race, RaceCommand, ResumeOptions};
use super::work::{Delta, EventSink, PartId, Work};
use crate::canonical::Tokens;
use crate::routing::{AttemptEnd, Prefix};

#[derive(Default)]
pub struct PartRaces {
    races: SmallVec<[PartRace; 1]>,
    /// The request has ended, so no more parts begin.
    is_halted: bool,
}

struct PartRace {
    part: PartId,
    race: Race,
    /// It has been counted, and stays only until its last attempts are cancelled.
    is_over: bool,
}

impl PartRaces {
    /// Like [`Race::poll`]. It gives up only for a part that the work cannot split further.
    pub fn poll(
        &mut self,
        now: Instant,
        waker: &Waker,
        workspace: u64,
        work: &mut impl Work,
        meter: &mut Meter,
    ) -> Option<RaceCommand> {
        let mut at = 0;
        loop {
            let Some(running) = self.races.get_mut(at) else {
                self.begin_part(now, workspace, work)?;
                continue;
            };
            match running.race.poll(now, || ResumeOptions::FRESH, waker) {
                Some(RaceCommand::GiveUp(fault)) => {
                    running.count(Tokens::default(), false, meter);
                    if !fault.is_some_and(|fault| work.split_part(running.part, fault)) {
                        return Some(RaceCommand::GiveUp(fault));
                    }
                }
                Some(RaceCommand::Start(start)) => {
                    let id = running.part.outer_id(start.id);
                    return Some(RaceCommand::Start(AttemptStart { id, ..start }));
                }
                Some(RaceCommand::Cancel(id)) => {
                    return Some(RaceCommand::Cancel(running.part.outer_id(id)));
                }
                None if running.is_over => drop(self.races.remove(at)),
                None => at += 1,
            }
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.races.iter().filter_map(|it| it.race.wake_at()).min()
    }

    /// After a poll that gave nothing, this means that every part has been answered.
    pub fn is_empty(&self) -> bool {
        self.races.is_empty()
    }

    pub fn has_reached_engine(&self) -> bool {
        self.races.iter().any(|it| it.race.has_reached_engine())
    }

    pub fn race_of(&mut self, attempt: AttemptId) -> Option<(&mut Race, AttemptId)> {
        Some((&mut self.find(attempt)?.race, PartId::inner_id(attempt)))
    }

    /// Takes the delta that finishes an attempt. The first to finish wins its part.
    pub fn handle_answer<W: Work>(
        &mut self,
        now: Instant,
        attempt: AttemptId,
        answer: Delta<'_, W>,
        work: &mut W,
        meter: &mut Meter,
        client: &mut EventSink,
    ) {
        let Some(running) = self.find(attempt) else {
            return;
        };
        let attempt = PartId::inner_id(attempt);
        if running.race.handle_output_end(now, attempt) == Lead::Stale {
            return;
        }
        work.accept(answer, client);
        let (tokens, estimated) = running.usage(work);
        let end = AttemptEnd::Finished {
            tokens,
            cached_reported: false,
        };
        running.race.conclude(now, end);
        running.count(tokens, estimated, meter);
    }

    /// Cancels every attempt, and counts the parts that an engine has been working on.
    pub fn halt(&mut self, now: Instant, work: &impl Work, meter: &mut Meter) {
        self.is_halted = true;
        for running in self.races.iter_mut().filter(|it| !it.is_over) {
            let (tokens, estimated) = running.usage(work);
            running.race.halt(now);
            running.count(tokens, estimated, meter);
        }
    }

    fn begin_part(&mut self, now: Instant, workspace: u64, work: &mut impl Work) -> Option<()> {
        if self.is_halted {
            return None;
        }
        let (part, demand) = work.next_part(self.races.len())?;
        let placement = (work.model().routes).place(now, workspace, demand, Prefix::NONE);
        self.races.push(PartRace {
            part,
            race: Race::new(placement),
            is_over: false,
        });
        Some(())
    }

    fn find(&mut self, attempt: AttemptId) -> Option<&mut PartRace> {
        let part = PartId::of(attempt);
        self.races.iter_mut().find(|it| it.part == part)
    }
}

impl PartRace {
    /// A part that has reached no engine has used nothing.
    fn usage(&self, work: &impl Work) -> (Tokens, bool) {
        let route = self.race.last_recipient();
        route.map_or_else(Default::default, |it| work.part_usage(self.part, it))
    }

    fn count(&mut self, tokens: Tokens, estimated: bool, meter: &mut Meter) {
        self.is_over = true;
        meter.add_round(tokens, estimated, self.race.take_log());
    }
}
