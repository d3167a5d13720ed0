//! Routes that come and go: a template stands for each member that its source lists.

mod list;
mod source;
mod template;

pub use list::MemberList;
pub use template::LoadedTemplate;
