//! The names of owners.

use std::collections::HashMap;

use crate::writer::model::OwnerId;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;

impl Store {
    pub async fn names_of_owners(&self, owners: &[OwnerId]) -> Result<HashMap<OwnerId, String>, StoreError> {
        if owners.is_empty() {
            return Ok(HashMap::new());
        }
        let ids = column(owners, |owner| owner.0);
        let rows = self.requests.query("SELECT id, name FROM owners WHERE id = ANY ($1)", &[&ids]).await?;
        Ok(rows.iter().map(|row| (OwnerId(row.get(0)), row.get(1))).collect())
    }
}
