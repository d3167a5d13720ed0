//! The routes of one round, which are asked together.

use super::past::PastAnswers;
use super::probed_route::ProbedRoute;
use super::question::Question;

/// Calls [`ProbedRoute::ask`] on each route, perhaps on all at once.
pub type AskAll = fn(&mut [&mut ProbedRoute<'_>], &Question);

pub struct Participant<'a> {
    pub name: String,
    pub route: ProbedRoute<'a>,
    pub authority: Authority,
    /// The round was begun for this route. The others take part to be compared with.
    pub is_due: bool,
    /// This is empty in a round that has a reference.
    pub past: PastAnswers,
}

/// How much a route's answers count in judging the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authority {
    /// The other routes are compared with this one alone.
    Reference,
    Voter,
    /// The route is judged, and no other is compared with it.
    Excluded,
}

pub struct Participants<'a> {
    pub all: Vec<Participant<'a>>,
    pub ask_all: AskAll,
}

impl Participants<'_> {
    pub fn reference(&self) -> Option<usize> {
        self.all
            .iter()
            .position(|it| it.authority == Authority::Reference)
    }

    /// The routes that have had no fault.
    pub fn working(&self) -> Vec<usize> {
        self.select(|it| it.route.fault.is_none())
    }

    pub fn select(&self, is_wanted: impl Fn(&Participant<'_>) -> bool) -> Vec<usize> {
        Vec::from_iter((0..self.all.len()).filter(|&index| is_wanted(&self.all[index])))
    }

    /// Asks those of the routes that have not had the question yet.
    pub fn ask(&mut self, routes: &[usize], question: &Question) {
        let mut routes = routes.to_vec();
        routes.retain(|&index| !self.all[index].route.was_asked(question));
        self.ask_again(&routes, question);
    }

    pub fn ask_again(&mut self, routes: &[usize], question: &Question) {
        let all = self.all.iter_mut().map(|it| &mut it.route).enumerate();
        let asked = all.filter(|(index, it)| routes.contains(index) && it.can_be_asked(question));
        (self.ask_all)(&mut Vec::from_iter(asked.map(|(_, it)| it)), question);
    }
}
