//! The table and the operator's rows. `tests/gateway/families.rs` holds both against real templates.

use super::row::BUILT_IN;
use super::*;
use crate::canonical::Effort::{High, Low, Max, Medium};
use crate::canonical::{Abilities, Effort, Thinking};
use crate::engine::{CallIdForm, Engine, Reasoning};

fn reasoning(model: &str) -> Option<Reasoning> {
    Target::new(model, Engine::Vllm.dialect()).reasoning
}

#[test]
fn every_built_in_row_is_sound_and_found_by_its_name() {
    for (position, row) in BUILT_IN.iter().enumerate() {
        assert_eq!(row.problem(), None, "{}", row.name);
        assert_eq!(Family::built_in(&row.name), Some(row));
        let earlier = &BUILT_IN[..position];
        assert!(row.base().is_none_or(|base| earlier.contains(base)));
    }
}

#[test]
fn families_are_known_by_name() {
    let family = |id| reasoning(id).map(|r| (r.is_mandatory(), r.pre_opened));
    assert_eq!(family("Qwen/Qwen3-32B"), Some((false, false)));
    assert_eq!(family("qwen3:8b"), Some((false, false)));
    assert_eq!(family("Qwen/Qwen3.5-27B"), Some((false, true)));
    assert_eq!(family("Qwen3-4B-Thinking-2507"), Some((true, true)));
    assert_eq!(family("DeepSeek-R1-0528-Qwen3-8B"), Some((true, true)));
    assert_eq!(family("openai/gpt-oss-120b"), Some((true, false)));
    assert_eq!(family("zai-org/GLM-5.3"), Some((true, true)));
    assert_eq!(family("Kimi-K2-Thinking"), Some((true, false)));
    assert_eq!(family("Qwen3-4B-Instruct-2507"), None);
    assert_eq!(family("qwen3-coder"), None);
    assert_eq!(family("meta-llama/Llama-3.3-70B"), None);
}

#[test]
fn each_effort_maps_to_the_nearest_level() {
    let mapped = |id| {
        let reasoning = reasoning(id).unwrap();
        Effort::ALL.map(|effort| reasoning.effort(Thinking::Effort(effort)))
    };
    let off = Effort::None;
    assert_eq!(mapped("gpt-oss"), [Low, Low, Low, Medium, High, High, High]);
    assert_eq!(
        mapped("deepseek-v4"),
        [off, Low, Low, High, High, High, Max]
    );
    assert_eq!(mapped("qwen3"), [off, High, High, High, High, High, High]);
    assert_eq!(mapped("qwen3.8")[High as usize], Effort::XHigh);

    let off_by_default = reasoning("deepseek-v3.1").unwrap();
    assert_eq!(off_by_default.effort(Thinking::ModelDefault), off);
    assert_eq!(off_by_default.effort(Thinking::On), High);
}

#[test]
fn the_operators_row_builds_on_a_built_in_one() {
    let row = "name = 'own'\nmodels = ['Acme*chat']\nlike = 'kimi-k2'\nefforts = ['low', 'high']";
    let rows = [toml::from_str(row).unwrap()];
    let target = |name: &str| {
        let family = ModelFamily::find([name].into_iter(), &rows);
        let mut target = family.target(name, Engine::Vllm.dialect());
        family.apply_declared(&mut target);
        (
            target.reasoning.map(|it| it.efforts),
            target.dialect.call_ids,
        )
    };
    let own = (Some(vec![Low, High]), CallIdForm::Indexed);
    assert_eq!(target("org/ACME_7b_chat"), own);
    assert_eq!(target("own"), own);
    assert_eq!(target("acme-7b"), (None, CallIdForm::Any));
}

#[test]
fn a_family_does_not_loosen_what_its_provider_demands() {
    let dialect = |model| Target::new(model, Engine::Mistral.dialect()).dialect;
    assert!(!dialect("deepseek-v4.1").late_system);
    assert_eq!(dialect("kimi-k2").call_ids, CallIdForm::Short);
}

#[test]
fn an_engine_that_refuses_template_variables_takes_none_from_clients() {
    let takes = |engine: Engine| {
        let dialect = Target::new("mistral-small", engine.dialect()).dialect;
        dialect.abilities.contains(Abilities::TEMPLATE_VARIABLES)
    };
    assert!(!takes(Engine::Vllm) && takes(Engine::LlamaCpp));
}
