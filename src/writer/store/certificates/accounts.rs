//! The ACME accounts, one for each directory.

use crate::writer::model::AcmeAccount;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;

impl Store {
    /// Keeps the account's key if it has one already, so that all writers register the same key.
    pub async fn add_acme_account(&self, directory: &str, private_key: &[u8]) -> Result<(), StoreError> {
        let sql = "INSERT INTO acme_accounts (directory, private_key) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.jobs.commit(sql, &[&directory, &private_key]).await.map(drop)
    }

    pub async fn acme_account(&self, directory: &str) -> Result<Option<AcmeAccount>, StoreError> {
        let sql = "SELECT private_key, url, email FROM acme_accounts WHERE directory = $1";
        let rows = self.jobs.query(sql, &[&directory]).await?;
        Ok(rows.first().map(|row| AcmeAccount { private_key: row.get(0), url: row.get(1), email: row.get(2) }))
    }

    /// Records what the CA knows of the account.
    pub async fn set_acme_registration(
        &self,
        directory: &str,
        url: Option<&str>,
        email: Option<&str>,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE acme_accounts SET (url, email) = ($2, $3) WHERE directory = $1";
        self.jobs.query(sql, &[&directory, &url, &email]).await.map(drop)
    }
}
