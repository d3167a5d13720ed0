//! Prefix affinity, and what one workspace can learn of another's prompts.

use super::*;
use crate::canonical::{Image, Part, Tool};

/// Text of that many tokens.
fn words(word: char, tokens: usize) -> String {
    word.to_string().repeat(4 * tokens)
}

fn serve(rig: &mut Rig, route: usize, workspace: u64, request: &Request, end: AttemptEnd) {
    let mut placement = rig.place_request(workspace, request);
    let dispatch = rig.force(&mut placement, route);
    rig.answer_with(dispatch, 1500, end);
}

fn route_of(rig: &Rig, workspace: u64, request: &Request) -> usize {
    let mut placement = rig.place_request(workspace, request);
    go(rig.first_pick(&mut placement)).index()
}

fn explained(rig: &Rig, route: usize, workspace: u64, request: &Request, tokens: u32) -> u32 {
    let mut placement = rig.place_request(workspace, request);
    rig.force(&mut placement, route).first_token(rig.now);
    placement.explained_cached_tokens(id(route), tokens)
}

/// Route 0 is the faster, and route 1 has served `request` for workspace 1.
fn warmed(request: &Request) -> Rig {
    let mut rig = Rig::new(2).taught(&[30, 80]);
    serve(&mut rig, 1, 1, request, finished(10_000, None));
    rig
}

#[test]
fn a_prompt_follows_its_prefix_within_its_own_workspace() {
    let text = words('a', 10_000);
    let rig = warmed(&chat(&[&text]));
    let next_turn = chat(&[&text, "an answer", "a question"]);
    assert_eq!(route_of(&rig, 1, &next_turn), 1);
    assert_eq!(route_of(&rig, 1, &chat(&[&format!("{text} more")])), 1);
    assert_eq!(route_of(&rig, 1, &chat(&[&format!("b{text}")])), 0);
    assert_eq!(route_of(&rig, 2, &next_turn), 0);
}

#[test]
fn tools_images_and_roles_are_part_of_the_prefix() {
    let plain = chat(&[&words('a', 10_000)]);
    let rig = warmed(&plain);
    let mut changed = [plain.clone(), plain.clone(), plain];
    changed[0].tools.push(Tool {
        name: "look".into(),
        description: None,
        parameters: None,
        strict: false,
    });
    let (url, detail) = ("data:image/png;base64,AAAA".into(), None);
    let image = Part::Image(Image::Inline { url, detail });
    changed[1].messages[0].content.insert(0, image);
    changed[2].messages[0].role = Role::System;
    assert_eq!(changed.map(|it| route_of(&rig, 1, &it)), [0; 3]);
}

#[test]
fn the_cache_key_counts_too() {
    let keyed = |word, key: &str| Request {
        cache_key: Some(key.into()),
        ..chat(&[&words(word, 10_000)])
    };
    let mut rig = Rig::new(2).taught(&[50, 70]);
    serve(
        &mut rig,
        1,
        1,
        &keyed('a', "session"),
        finished(10_000, None),
    );
    assert_eq!(route_of(&rig, 1, &keyed('b', "session")), 1);
    assert_eq!(route_of(&rig, 1, &keyed('b', "other")), 0);
    assert_eq!(route_of(&rig, 2, &keyed('b', "session")), 0);
    assert_eq!(explained(&rig, 1, 2, &keyed('b', "session"), 10_000), 0);
    assert_eq!(explained(&rig, 1, 1, &keyed('c', "session"), 10_000), 0);
}

#[test]
fn a_warm_but_swamped_route_loses() {
    let request = chat(&[&words('a', 10_000)]);
    let mut rig = warmed(&request);
    let ahead = rig.send_to(1, 2, 100_000);
    assert_eq!(route_of(&rig, 1, &request), 0);
    drop(ahead);
    assert_eq!(route_of(&rig, 1, &request), 1);
    rig.report_load(1, 40, 8, 0.5);
    assert_eq!(route_of(&rig, 1, &request), 0);
}

#[test]
fn a_cache_that_keeps_missing_stops_attracting() {
    let request = chat(&[&words('a', 10_000)]);
    let mut rig = warmed(&request);
    for _ in 0..30 {
        serve(&mut rig, 1, 1, &request, finished(10_000, Some(0)));
    }
    assert_eq!(route_of(&rig, 1, &request), 0);
}

#[test]
fn a_prefix_is_given_up_once_the_route_has_been_sent_more_than_it_holds() {
    let request = chat(&[&words('a', 10_000)]);
    let mut rig = warmed(&request);
    let flood = |rig: &mut Rig| drop(rig.send_to(1, 2, 150_000));
    for _ in 0..30 {
        flood(&mut rig);
        serve(&mut rig, 1, 1, &request, finished(10_000, Some(0)));
    }
    assert_eq!(route_of(&rig, 1, &request), 1);
    flood(&mut rig);
    assert_eq!(route_of(&rig, 1, &request), 0);
}

#[test]
fn new_prompts_avoid_a_crowded_cache_for_a_while() {
    let request = chat(&[&words('a', 10_000)]);
    for (first_cached, route) in [(10_000, 0), (0, 1)] {
        let mut rig = Rig::new(2).taught(&[400, 50]);
        let misses = std::iter::repeat_n(0, 20);
        for cached in [0, first_cached].into_iter().chain(misses) {
            serve(&mut rig, 1, 1, &request, finished(10_000, Some(cached)));
        }
        assert_eq!(rig.send(1, 10_000).index(), route);
        rig.pass(7_200_000);
        assert_eq!(rig.send(1, 10_000).index(), 1);
    }
}

#[test]
fn an_attempt_with_no_token_warms_nothing() {
    let request = chat(&[&words('a', 10_000)]);
    let rig = Rig::new(2).taught(&[30, 80]);
    drop(rig.force(&mut rig.place_request(1, &request), 1));
    assert_eq!(route_of(&rig, 1, &request), 0);
}

#[test]
fn a_new_route_is_measured_even_if_all_traffic_is_warm_elsewhere() {
    let request = chat(&[&words('a', 1000)]);
    let mut rig = warmed(&request);
    rig.reload(specs(&NAMES));
    let routes = (0..64).map(|_| route_of(&rig, 1, &request));
    assert_eq!(routes.filter(|&route| route == 2).count(), 1);
}

/// One of two gateways. Its routes are about equally fast.
fn in_a_cluster(first_tokens: &[u64]) -> Rig {
    let rig = Rig::new(3).taught(first_tokens);
    rig.learner.gateways().set(2, 2);
    rig
}

#[test]
fn gateways_agree_on_a_conversations_route_without_having_seen_it() {
    let (one, other) = (in_a_cluster(&[50, 60, 70]), in_a_cluster(&[70, 60, 50]));
    let mut homes = [0; 3];
    for word in 'a'..='z' {
        let opening = words(word, 10_000);
        let home = route_of(&one, 1, &chat(&[&opening]));
        let next_turn = chat(&[&opening, "an answer", "a question"]);
        assert_eq!(route_of(&other, 1, &next_turn), home);
        homes[home] += 1;
    }
    assert!(homes.iter().all(|&count| count > 2), "{homes:?}");
}

/// Teaches each route its milliseconds for a prompt of 10,000 tokens.
fn teach_prefill(rig: &mut Rig, first_tokens: &[u64]) {
    for _ in 0..20 {
        for (route, &first_token) in first_tokens.iter().enumerate() {
            let dispatch = rig.send_to(route, 1, 10_000);
            rig.answer(dispatch, first_token);
        }
    }
}

#[test]
fn long_conversations_have_no_slow_home_and_small_differences_move_none() {
    let homes = |first_tokens: [u64; 3], tokens| {
        let mut rig = in_a_cluster(&[50; 3]);
        teach_prefill(&mut rig, &first_tokens);
        Vec::from_iter(('a'..='z').map(|word| route_of(&rig, 1, &chat(&[&words(word, tokens)]))))
    };
    assert!(homes([1000, 1000, 4000], 5_000).contains(&2));
    assert!(!homes([1000, 1000, 4000], 100_000).contains(&2));
    assert_eq!(
        homes([1000, 1200, 1400], 100_000),
        homes([1400, 1200, 1000], 100_000)
    );
}

#[test]
fn crowded_caches_keep_the_fast_route_for_long_prompts_whatever_the_fleets_speed() {
    let request = chat(&[&words('a', 1000)]);
    for milliseconds in [100, 1000, 10_000] {
        let mut rig = Rig::new(2).taught(&[milliseconds / 100; 2]);
        for cached in [0, 1000].into_iter().chain([0; 10]) {
            let dispatch = rig.force(&mut rig.place_request(1, &request), 0);
            rig.answer_with(dispatch, milliseconds / 10, finished(1000, Some(cached)));
        }
        teach_prefill(&mut rig, &[milliseconds, 3 * milliseconds]);
        let routes = [10_000, 150_000].map(|tokens| rig.send(1, tokens).index());
        assert_eq!(routes, [1, 0], "at {milliseconds} ms");
    }
}

#[test]
fn a_home_is_left_when_swamped_or_paid_for_and_explains_no_cached_tokens() {
    let request = chat(&[&words('a', 10_000), "an answer", "a question"]);
    let mut rig = in_a_cluster(&[50; 3]);
    let home = route_of(&rig, 1, &request);
    let ahead = [(); 4].map(|()| rig.send_to(home, 2, 190_000));
    assert_ne!(route_of(&rig, 1, &request), home);
    drop(ahead);
    rig.change(home, |spec| spec.cost = Some(Default::default()));
    assert_ne!(route_of(&rig, 1, &request), home);
    assert_eq!(explained(&rig, home, 1, &request, 10_000), 0);
}

#[test]
fn a_successor_knows_where_prompts_went_whatever_ids_its_routes_have() {
    let request = chat(&[&words('a', 10_000)]);
    let mut old = warmed(&request);
    old.pass(60_000);
    let new = Rig::with(3, |specs| specs.rotate_right(1)).taught(&[30, 30, 80]);
    assert_ne!(route_of(&new, 1, &request), 2);
    new.learner
        .inherit(new.now, &old.learner.warm_prefixes(old.now));
    assert_eq!(route_of(&new, 1, &request), 2);
    assert_eq!(explained(&new, 2, 1, &request, 10_000), 10_000);
}

#[test]
fn cached_tokens_are_limited_only_on_an_unsalted_route() {
    let secret = chat(&[&words('s', 1000)]);
    let mut rig = Rig::with(3, |specs| specs[1].salted = true);
    for (route, limit) in [(0, 0), (1, u32::MAX), (2, 0)] {
        assert_eq!(explained(&rig, route, 1, &secret, 1000), limit);
    }
    assert_eq!(explained(&rig, 0, 2, &secret, 1000), 0);
    assert_eq!(explained(&rig, 0, 2, &secret, 1000), 1000);
    assert_eq!(explained(&rig, 1, 2, &secret, 1000), u32::MAX);
    assert_eq!(explained(&rig, 2, 2, &secret, 1000), 0);
    rig.change(1, |spec| spec.salted = false);
    assert_eq!(explained(&rig, 1, 3, &secret, 1000), 0);
}

#[test]
fn an_earlier_turn_explains_exactly_its_own_tokens() {
    let (opening, follow_up) = (words('a', 1000), words('b', 500));
    let mut rig = Rig::new(1);
    serve(&mut rig, 0, 1, &chat(&[&opening]), finished(1007, Some(0)));
    let next_turn = chat(&[&opening, "an answer", &follow_up]);
    assert_eq!(explained(&rig, 0, 1, &next_turn, 1520), 1007);
}

#[test]
fn dense_padding_does_not_stretch_what_a_known_prefix_explains() {
    let known = words('a', 1000);
    let mut rig = Rig::new(1);
    serve(&mut rig, 0, 1, &chat(&[&known, "x"]), finished(1005, None));
    let padded = chat(&[&known, &format!("a guess {}", "§".repeat(4000))]);
    let limit = explained(&rig, 0, 1, &padded, 9000);
    assert!((600..=1000).contains(&limit), "{limit}");
}

#[test]
fn cache_salts_differ_by_workspace_and_secret_and_outlast_a_restart() {
    let salt = |secret, workspace| {
        let now = Instant::now();
        let routes = Learner::new(now, [secret; 32]).route_set::<RouteCore>(MODEL);
        routes.cache_salt(workspace)
    };
    let first = salt(1, 1);
    assert!(first.iter().all(u8::is_ascii_hexdigit));
    assert_eq!(first, salt(1, 1));
    assert!(first != salt(1, 2) && first != salt(2, 1));
}

#[test]
fn a_huge_prompt_has_few_marks() {
    let one_message = chat(&[&words('a', 1_000_000)]);
    let many_messages = chat(&["hello"; 20_000]);
    for request in [one_message, many_messages] {
        assert!(Prefix::new(1, &request).marks.len() < 64);
    }
}

#[test]
fn a_crowded_index_forgets_the_oldest() {
    let index = super::super::index::PrefixIndex::new();
    let in_one_bucket = |number: u64| {
        let mut prefix = Prefix::new(1, &chat(&["hello"]));
        prefix.marks[0].hash = number << 40;
        prefix
    };
    let second = 1_000_000;
    for number in 0..20 {
        index.insert(number * second, &in_one_bucket(number), id(0), 0);
    }
    let is_known = |&number: &u64| {
        !index
            .look_up(20 * second, &in_one_bucket(number), 1)
            .is_empty()
    };
    assert!((0..20).filter(is_known).eq(12..20));
}
