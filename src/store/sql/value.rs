//! Parameters and results, in the three types that the schema uses.

use std::borrow::Cow;

use jiff::Timestamp;

use crate::canonical::{Discount, Money, RequestId};
use crate::store::{Result, StoreError};

#[derive(Clone, Debug)]
pub enum SqlValue<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

/// A row whose columns are taken from left to right.
pub struct Row(std::vec::IntoIter<SqlValue<'static>>);

impl Row {
    pub(super) fn new(values: Vec<SqlValue<'static>>) -> Self {
        Self(values.into_iter())
    }

    pub fn take<T: FromValue>(&mut self) -> Result<T> {
        let value = self.0.next().and_then(T::from_value);
        value.ok_or_else(StoreError::damaged)
    }

    pub fn take_rest(&mut self) -> Vec<SqlValue<'static>> {
        self.0.by_ref().collect()
    }
}

pub trait FromValue: Sized {
    fn from_value(value: SqlValue) -> Option<Self>;
}

/// Converts a type to and from an integer column.
macro_rules! integer {
    ($type:ty, $write:expr, $read:expr) => {
        impl From<$type> for SqlValue<'_> {
            fn from(value: $type) -> Self {
                Self::Integer($write(value))
            }
        }

        impl FromValue for $type {
            fn from_value(value: SqlValue) -> Option<Self> {
                match value {
                    SqlValue::Integer(integer) => $read(integer),
                    _ => None,
                }
            }
        }
    };
}

integer!(i64, i64::from, Some);
integer!(u32, i64::from, |n| u32::try_from(n).ok());
integer!(u64, |n| i64::try_from(n).unwrap_or(i64::MAX), |n| {
    u64::try_from(n).ok()
});
integer!(bool, i64::from, |n| Some(n != 0));
integer!(Money, |Money(nanos)| nanos, |n| Some(Money(n)));
integer!(Discount, Discount::hundredths, Discount::from_hundredths);
integer!(Timestamp, Timestamp::as_millisecond, |n| {
    Timestamp::from_millisecond(n).ok()
});

impl<'a> From<&'a str> for SqlValue<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for SqlValue<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl FromValue for String {
    fn from_value(value: SqlValue) -> Option<Self> {
        match value {
            SqlValue::Text(text) => Some(text.into_owned()),
            _ => None,
        }
    }
}

impl<'a> From<&'a [u8]> for SqlValue<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<const N: usize> FromValue for [u8; N] {
    fn from_value(value: SqlValue) -> Option<Self> {
        match value {
            SqlValue::Bytes(bytes) => bytes[..].try_into().ok(),
            _ => None,
        }
    }
}

impl From<RequestId> for SqlValue<'_> {
    fn from(id: RequestId) -> Self {
        Self::Bytes(id.0.to_be_bytes().to_vec().into())
    }
}

impl FromValue for RequestId {
    fn from_value(value: SqlValue) -> Option<Self> {
        FromValue::from_value(value).map(|bytes| Self(u128::from_be_bytes(bytes)))
    }
}

impl<'a, T: Into<SqlValue<'a>>> From<Option<T>> for SqlValue<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: SqlValue) -> Option<Self> {
        match value {
            SqlValue::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}
