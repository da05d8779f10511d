//! Exporting links, a chunk at a time.

use super::Writer;
use super::site::Site;
use super::store::StoredLink;
use crate::protocol::Problem;
use crate::protocol::api::Line;

const EXPORT_LINKS_MAX: i64 = 4000;
/// So that a chunk of an export can be sent to import as it is.
const EXPORT_BYTES_TARGET: usize = 3 << 20;

impl Writer {
    /// A chunk of lines, and the cursor of the next. Links come in the order in which they were added, so an export
    /// has each link that existed when it began, once, whatever is edited meanwhile.
    pub(super) async fn export(&self, cursor: Option<i64>) -> Result<(Vec<u8>, Option<i64>), Problem> {
        let links = self.store.links_after(cursor.unwrap_or(0), EXPORT_LINKS_MAX).await?;
        let (site, mut out) = (self.site.refresh().await?, Vec::new());
        for domain in site.domains().into_iter().filter(|_| cursor.is_none()) {
            Line::of_domain(domain).write(&mut out);
        }
        let is_full = links.len() as i64 == EXPORT_LINKS_MAX;
        let mut last = None;
        for (seq, owner, link) in links {
            if out.len() > EXPORT_BYTES_TARGET && last.is_some() {
                return Ok((out, last));
            }
            self.line_of(&site, link, owner).write(&mut out);
            last = Some(seq);
        }
        Ok((out, last.filter(|_| is_full)))
    }

    fn line_of(&self, site: &Site, StoredLink { domain, code, content, clicks }: StoredLink, owner: String) -> Line {
        let name = Line {
            short_code: Some(code.to_string()),
            domain: site.host(domain).map(Into::into),
            created_at: Some(content.created_at),
            generated: !content.is_alias,
            deleted: content.deleted,
            owner: Some(owner),
            ..Line::default()
        };
        if content.deleted {
            return name;
        }
        Line {
            long_url: content.long_url,
            starts_at: content.starts_at,
            expires_at: content.expires_at,
            redirect_status: Some(content.status),
            forward_query: content.forward_query,
            title: content.title,
            tags: Some(content.tags).filter(|tags| !tags.is_empty()),
            // The blocklist does not travel, so a blocked link must not arrive open.
            disabled: content.disabled || content.blocked,
            locked: content.locked || content.blocked,
            click_count: Some(clicks + content.imported_clicks),
            origin: Some(self.origin.clone()),
            ..name
        }
    }
}
