//! A new link that has been validated but not stored yet.

use super::key::OwnerId;
use super::link::{LinkContent, StoredLink};
use crate::link::{Code, DomainId, LinkOptions};

/// The code that the caller asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum CodeSpec {
    Alias(Code),
    /// An admin's alias, which may replace the erased link that has the code.
    Erased(Code),
    Generated {
        len: usize,
    },
}

/// A link that has been validated and is not stored yet.
#[derive(Clone, Debug)]
pub struct LinkDraft {
    pub domain: DomainId,
    pub code: CodeSpec,
    pub content: LinkContent,
    pub reuse: bool,
}

/// All that a link must share with a draft to be reused for it, apart from its code.
#[derive(PartialEq, Eq, Hash)]
pub struct ReuseKey<'a> {
    domain: DomainId,
    owner: OwnerId,
    long_url: Option<&'a str>,
    options: &'a LinkOptions,
    disabled: bool,
}

impl<'a> ReuseKey<'a> {
    fn new(domain: DomainId, content: &'a LinkContent) -> Self {
        Self {
            domain,
            owner: content.owner,
            long_url: content.long_url.as_deref(),
            options: &content.options,
            disabled: content.disabled,
        }
    }
}

impl LinkDraft {
    pub fn reuse_key(&self) -> ReuseKey<'_> {
        ReuseKey::new(self.domain, &self.content)
    }

    /// Whether the link can stand in for this draft, if its code will do.
    pub fn can_reuse(&self, link: &StoredLink) -> bool {
        !link.content.deleted && !link.content.blocked && ReuseKey::new(link.domain, &link.content) == self.reuse_key()
    }

    pub fn alias(&self) -> Option<&Code> {
        if let CodeSpec::Alias(alias) | CodeSpec::Erased(alias) = &self.code { Some(alias) } else { None }
    }

    /// The length of the code to generate, if one is wanted.
    pub fn generated_len(&self) -> Option<usize> {
        if let CodeSpec::Generated { len } = self.code { Some(len) } else { None }
    }
}
