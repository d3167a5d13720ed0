//! A list that a template can change, as it can in Python.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Error, ErrorKind, State, Value};

#[derive(Debug, Default)]
struct List(Mutex<Vec<Value>>);

/// Jinja's `namespace`. An empty list in it takes `append` and `pop`.
pub fn namespace(members: Option<ValueOrKwargs>) -> Result<Value, Error> {
    let pairs = members.and_then(|it| it.as_object()?.try_iter_pairs());
    let members = pairs.into_iter().flatten().map(|(name, value)| {
        let is_empty_list = value.kind() == ValueKind::Seq && value.len() == Some(0);
        let list = is_empty_list.then(|| Value::from_object(List::default()));
        (name, list.unwrap_or(value))
    });
    let (members,) = from_args(&[Value::from_pairs(members)])?;
    minijinja::functions::namespace(members)
}

impl List {
    fn items(&self) -> MutexGuard<'_, Vec<Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.items().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items().len())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        match method {
            "append" => {
                let (item,): (Value,) = from_args(arguments)?;
                self.items().push(item);
                Ok(().into())
            }
            "pop" => {
                let (position,): (Option<usize>,) = from_args(arguments)?;
                let mut items = self.items();
                let position = position.or(items.len().checked_sub(1));
                let position = position.filter(|&it| it < items.len());
                Ok(items.remove(position.ok_or(ErrorKind::InvalidOperation)?))
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
