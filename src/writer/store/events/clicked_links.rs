//! What a click event says of its link, and an edge does not know.

use std::collections::HashMap;

use super::subscribers::owner_names;
use crate::link::DomainId;
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;

struct ClickedLink {
    owner_id: i64,
    tags: Vec<String>,
}

pub struct ClickedLinks {
    /// In the order in which they were asked for. `None` for a link that the database lacks.
    links: Vec<Option<ClickedLink>>,
    owners: HashMap<i64, String>,
}

impl ClickedLinks {
    pub fn owner(&self, index: usize) -> Option<&str> {
        self.owners.get(&self.links[index].as_ref()?.owner_id).map(String::as_str)
    }

    pub fn tags(&self, index: usize) -> &[String] {
        self.links[index].as_ref().map_or(&[], |link| &link.tags)
    }
}

impl Store {
    /// `indexes` numbers the links from 0.
    pub async fn clicked_links(
        &self,
        indexes: &hashbrown::HashMap<(DomainId, &str), usize>,
    ) -> Result<ClickedLinks, StoreError> {
        // Postgres refuses a NUL, which no link's code has.
        let mut ids = Vec::from_iter(indexes.keys().copied());
        ids.retain(|(_, code)| !code.contains('\0'));
        let ids = IdSet::new(ids.iter().copied());

        let mut connection = self.events.get().await?;
        let sql = format!("SELECT domain_id, code, owner_id, tags FROM links WHERE {IS_IN_ID_SET}");
        let rows = connection.query(&sql, &ids.params()).await?;
        let owners = owner_names(&mut connection, column(&rows, |row| row.get(2))).await?;

        let mut links = Vec::new();
        links.resize_with(indexes.len(), || None);
        for row in &rows {
            let id: (DomainId, &str) = (DomainId(row.get::<_, i32>(0) as u32), row.get(1));
            if let Some(&index) = indexes.get(&id) {
                let tags = row.get::<_, Option<_>>(3).unwrap_or_default();
                links[index] = Some(ClickedLink { owner_id: row.get(2), tags });
            }
        }
        Ok(ClickedLinks { links, owners })
    }
}
