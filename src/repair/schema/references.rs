//! Finds the subschema that a `$ref` names, by pointer, `$id` or anchor. Nothing is ever fetched.

use std::collections::HashMap;
use std::ptr;

use percent_encoding::percent_decode_str;
use referencing::{Draft, SPECIFICATIONS};
use serde_json::Value;
use url::Url;

use super::limits::{SchemaError, WorkBudget};

/// The base of a schema that has no `$id`.
const DEFAULT_URL: &str = "json-schema:///";
/// `$recursiveAnchor` is a dynamic anchor without a name.
pub const RECURSIVE_ANCHOR: &str = "";
const STEPS_PER_SUBSCHEMA: usize = 30;
/// URLs are kept, so this also bounds their memory.
const STEPS_PER_URL_BYTE: usize = 8;

/// A resource is the root schema, or a subschema with an `$id`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ResourceId(usize);

/// What a subschema inherits from those around it.
#[derive(Clone, Copy)]
pub struct Surroundings {
    pub resource: ResourceId,
    pub draft: Draft,
}

#[derive(Default)]
pub struct References<'a> {
    resources: Vec<(Url, &'a Value)>,
    by_url: HashMap<Url, ResourceId>,
    surroundings: HashMap<*const Value, Surroundings>,
    anchors: HashMap<(ResourceId, &'a str), &'a Value>,
    dynamic_anchors: Vec<(ResourceId, &'a str, &'a Value)>,
}

impl<'a> References<'a> {
    pub fn of(root: &'a Value, budget: &mut WorkBudget) -> Result<Self, SchemaError> {
        let mut references = Self::default();
        let url = Url::parse(DEFAULT_URL).expect("the default is a URL");
        references.add_document(url, root, budget)?;
        Ok(references)
    }

    /// The surroundings of `schema`, which inherits `outer` if it is met for the first time.
    pub fn locate(
        &mut self,
        schema: &'a Value,
        outer: Surroundings,
        budget: &mut WorkBudget,
    ) -> Result<Surroundings, SchemaError> {
        if let Some(&known) = self.surroundings.get(&ptr::from_ref(schema)) {
            return Ok(known);
        }
        budget.spend(STEPS_PER_SUBSCHEMA)?;
        let (mut resource, draft) = (outer.resource, outer.draft.detect(schema));
        if draft == Draft::Unknown {
            return Err(SchemaError::BadKeyword("$schema"));
        }
        if let Some(id) = draft.id_of(schema).filter(|id| !matches!(*id, "" | "#")) {
            let url = self.join(resource, id, budget)?;
            resource = self.add_resource(url.ok_or(SchemaError::BadKeyword("$id"))?, schema);
        }
        let own = Surroundings { resource, draft };
        self.surroundings.insert(schema, own);
        self.add_anchors(schema, own);
        for subschema in draft.subresources_of(schema) {
            self.locate(subschema, own, budget)?;
        }
        Ok(own)
    }

    /// The subschema that `reference` names, where it is written in the resource `from`.
    pub fn resolve(
        &mut self,
        from: ResourceId,
        reference: &str,
        budget: &mut WorkBudget,
    ) -> Result<(&'a Value, Surroundings), SchemaError> {
        budget.spend(reference.len())?;
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let named = match address {
            "" => from,
            _ => self.resource_at(from, address, budget)?,
        };
        let root = self.resources[named.0].1;
        let around = self.surroundings[&ptr::from_ref(root)];
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let target = match fragment.is_empty() || fragment.starts_with('/') {
            true => referencing::pointer(root, &fragment),
            false => {
                // The map's keys borrow for longer than the fragment lives.
                let anchors: &HashMap<(ResourceId, &str), &'a Value> = &self.anchors;
                anchors.get(&(around.resource, &*fragment)).copied()
            }
        };
        let target = target.ok_or(SchemaError::BadReference)?;
        Ok((target, self.locate(target, around, budget)?))
    }

    pub fn root(&self) -> (&'a Value, Surroundings) {
        let root = self.resources[0].1;
        (root, self.surroundings[&ptr::from_ref(root)])
    }

    /// Takes one of the dynamic anchors that have been found so far.
    pub fn pop_dynamic_anchor(&mut self) -> Option<(ResourceId, &'a str, &'a Value)> {
        self.dynamic_anchors.pop()
    }

    fn resource_at(
        &mut self,
        from: ResourceId,
        address: &str,
        budget: &mut WorkBudget,
    ) -> Result<ResourceId, SchemaError> {
        let url = self.join(from, address, budget)?;
        let url = url.ok_or(SchemaError::BadReference)?;
        match self.by_url.get(&url) {
            Some(&known) => Ok(known),
            None => {
                let document = meta_schema(&url).ok_or(SchemaError::BadReference)?;
                self.add_document(url, document, budget)
            }
        }
    }

    fn join(
        &self,
        base: ResourceId,
        address: &str,
        budget: &mut WorkBudget,
    ) -> Result<Option<Url>, SchemaError> {
        let base = &self.resources[base.0].0;
        budget.spend((base.as_str().len() + address.len()) * STEPS_PER_URL_BYTE)?;
        // Encoding a host that is not ASCII takes quadratic time, as does resolving many `..`.
        budget.spend(address.len().saturating_pow(2) / 8)?;
        let mut url = base.join(address).ok();
        url.iter_mut().for_each(|url| url.set_fragment(None));
        Ok(url)
    }

    fn add_document(
        &mut self,
        url: Url,
        root: &'a Value,
        budget: &mut WorkBudget,
    ) -> Result<ResourceId, SchemaError> {
        let (resource, draft) = (self.add_resource(url, root), Draft::default());
        self.locate(root, Surroundings { resource, draft }, budget)?;
        Ok(resource)
    }

    fn add_resource(&mut self, url: Url, root: &'a Value) -> ResourceId {
        let resource = ResourceId(self.resources.len());
        self.by_url.insert(url.clone(), resource);
        self.resources.push((url, root));
        resource
    }

    fn add_anchors(&mut self, schema: &'a Value, Surroundings { resource, draft }: Surroundings) {
        let plain = match draft >= Draft::Draft201909 {
            true => schema["$anchor"].as_str(),
            false => schema[draft.id_keyword()]
                .as_str()
                .and_then(|id| Some(id.split_once('#')?.1)),
        };
        let dynamic = dynamic_anchor(schema, draft);
        for name in plain.into_iter().chain(dynamic) {
            self.anchors.insert((resource, name), schema);
        }
        let is_root = ptr::eq(self.resources[resource.0].1, schema);
        if let Some(name) = dynamic.filter(|&name| is_root || name != RECURSIVE_ANCHOR) {
            self.dynamic_anchors.push((resource, name, schema));
        }
    }
}

pub fn dynamic_anchor(schema: &Value, draft: Draft) -> Option<&str> {
    match draft {
        Draft::Draft202012 => schema["$dynamicAnchor"].as_str(),
        Draft::Draft201909 => (schema["$recursiveAnchor"] == true).then_some(RECURSIVE_ANCHOR),
        _ => None,
    }
}

/// The drafts' own schemas are built in, for tools that take a schema as an argument.
fn meta_schema(url: &Url) -> Option<&'static Value> {
    let url = referencing::uri::from_str(url.as_str()).ok()?;
    Some(SPECIFICATIONS.resolver(url).lookup("").ok()?.contents())
}
