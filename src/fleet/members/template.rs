//! A route template with its secrets and certificates read, so that a joiner needs no file.

use std::sync::Arc;

use anyhow::Result;
use http::HeaderMap;

use super::list::MemberList;
use crate::canonical::ModelKind;
use crate::config::{ProxySetting, RouteConfig, RouteTemplate};
use crate::fleet::upstream::{Trust, Upstream};

pub struct LoadedTemplate {
    pub config: RouteTemplate,
    pub list: Arc<MemberList>,
    pub headers: HeaderMap,
    pub proxy: ProxySetting,
    /// This is `None` on a system with no root certificates.
    pub trust: Option<Arc<Trust>>,
}

impl LoadedTemplate {
    /// A route for each member, named by the template and the member's address.
    pub fn routes(&self) -> impl Iterator<Item = RouteConfig> {
        self.list.members().into_iter().map(|member| RouteConfig {
            name: format!("{}/{}", self.config.name, member.url.short_name()),
            is_member: true,
            named_url: member.named_url,
            ..self.config.clone().at(member.url)
        })
    }

    pub fn upstream(&self, route: &RouteConfig, kind: ModelKind) -> Result<Upstream> {
        let proxy = self
            .proxy
            .rule(route.named_url.as_ref().unwrap_or(&route.url).url())?;
        Upstream::new(route, kind, &self.headers, proxy, self.trust.clone())
    }
}
