//! Decides which models and routes of a new config are ones that are already served.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use crate::config::{ModelConfig, RouteConfig};

/// For each new route of a model, the former route that it continues.
///
/// The upstream counts for more than the name, since a limit or a verdict is about the engine.
/// Names tell apart routes that have one upstream, and follow a route whose URL is edited.
pub fn match_routes<'a, T>(
    new: &'a [RouteConfig],
    former: &'a [T],
    config: impl Fn(&'a T) -> &'a RouteConfig,
) -> Vec<Option<&'a T>> {
    let mut matching = Matching::new(new, former, config);
    matching.pair_by(|route| [(&route.name, upstream(route))]);
    matching.pair_by(|route| [upstream(route)]);
    matching.pair_by(|route| [&route.name]);
    matching.finish()
}

/// For each new model, the former model that it continues.
///
/// A model with a new id continues one that has gone, if they share an upstream. A shared
/// alias says nothing, since it may have been moved to a different model.
pub fn match_models<'a, T>(
    new: &'a [ModelConfig],
    former: &'a [T],
    config: impl Fn(&'a T) -> &'a ModelConfig,
) -> Vec<Option<&'a T>> {
    let mut matching = Matching::new(new, former, config);
    matching.pair_by(|model| [&model.id]);
    matching.pair_by(|model| model.routes.iter().map(upstream));
    matching.pair_by(|model| model.templates.iter().map(|it| (&it.url, &it.model)));
    matching.finish()
}

/// The engine's URL, and its name for the model.
pub fn upstream(route: &RouteConfig) -> (&str, &str) {
    (route.url.url().as_str(), &route.model)
}

/// Pairs each new item with at most one former item, and each former with at most one new.
struct Matching<'a, Config, T> {
    new: Vec<(&'a Config, Option<&'a T>)>,
    /// An item is taken out once it has been paired.
    former: Vec<(&'a Config, Option<&'a T>)>,
}

impl<'a, Config, T> Matching<'a, Config, T> {
    fn new(new: &'a [Config], former: &'a [T], config: impl Fn(&'a T) -> &'a Config) -> Self {
        Self {
            new: new.iter().map(|config| (config, None)).collect(),
            former: former.iter().map(|it| (config(it), Some(it))).collect(),
        }
    }

    /// Pairs the remaining items that share a key. Items with the same key are paired in order.
    fn pair_by<Keys: IntoIterator<Item: Eq + Hash>>(&mut self, keys: impl Fn(&'a Config) -> Keys) {
        let mut by_key: HashMap<_, VecDeque<usize>> = HashMap::new();
        for (position, (config, _)) in self.former.iter().enumerate() {
            for key in keys(config) {
                by_key.entry(key).or_default().push_back(position);
            }
        }
        for (config, paired) in self.new.iter_mut().filter(|(_, paired)| paired.is_none()) {
            *paired = keys(config).into_iter().find_map(|key| {
                let positions = by_key.get_mut(&key)?;
                std::iter::from_fn(|| positions.pop_front()).find_map(|at| self.former[at].1.take())
            });
        }
    }

    fn finish(self) -> Vec<Option<&'a T>> {
        self.new.into_iter().map(|(_, paired)| paired).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::canonical::Prices;

    /// Reads words such as `a:1`, a route `a` on port 1.
    fn routes(words: &str) -> Vec<RouteConfig> {
        let route = |word: &str| {
            let (name, port) = word.split_once(':').unwrap();
            let url = format!("host:{port}").parse().unwrap();
            RouteConfig::new(name.into(), url, "m".into())
        };
        words.split(' ').map(route).collect()
    }

    #[test]
    fn a_route_is_known_by_its_upstream_and_then_by_its_name() {
        for (former, new, expected) in [
            ("a:1 b:2", "b:2 a:1", "b a"),
            ("a:1", "renamed:1", "a"),
            ("a:1", "a:2", "a"),
            ("a:1", "b:2", "-"),
            ("a:1 b:2", "b:1 a:2", "a b"),
            ("a:1", "a:2 old:1", "- a"),
            ("a:1 b:1", "b:1 a:1", "b a"),
            ("a:1 b:1", "c:1 a:1", "b a"),
            ("a:1", "twin:1 a:1", "- a"),
        ] {
            let (former_routes, new_routes) = (routes(former), routes(new));
            let matched = match_routes(&new_routes, &former_routes, |it| it);
            let names = matched.iter().map(|it| it.map_or("-", |it| &it.name));
            assert_eq!(
                Vec::from_iter(names).join(" "),
                expected,
                "{former} to {new}"
            );
        }
    }

    #[test]
    fn a_new_model_continues_only_one_that_has_gone() {
        let model =
            |id: &str, words| ModelConfig::new(id.into(), 1, Prices::default(), routes(words));
        let former = [model("kept", "a:1"), model("x", "a:2"), model("y", "a:3")];
        let mut aliased = model("aliased", "a:4");
        aliased.aliases.push("y".into());
        let new = [
            model("copy", "a:1"),
            model("kept", "a:5"),
            model("renamed", "b:6 c:2"),
            aliased,
        ];
        let matched = match_models(&new, &former, |it| it);
        let ids = matched.iter().map(|it| it.map_or("-", |it| &it.id));
        assert_eq!(Vec::from_iter(ids), ["-", "kept", "x", "-"]);
    }
}
