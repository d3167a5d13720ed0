//! A route's identity.

/// Names one route among those of all models, through any reload or rename.
///
/// It has 16 bits so that it fits in an entry of the prefix index. No route has the default id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteId(pub(super) u16);
