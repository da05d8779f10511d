//! Reading what edges are sent: the certificates by bucket, and the secrets of session tickets.

use std::ops::RangeInclusive;

use crate::link::time::Time;
use crate::tls::TicketSecret;
use crate::wire::tls::{BUCKETS, Bucket, CertificateEntry, CertificatePem};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::{column, optional_time, time_of};

/// What a writer polls.
pub struct TlsState {
    /// The database's clock.
    pub now: Time,
    /// Only for testing equality.
    pub certificates_version: i64,
    pub failing_hosts: u32,
    pub tickets: Vec<TicketSecret>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BucketSummary {
    pub digest: i64,
    pub bytes: i64,
}

impl Store {
    pub async fn tls_state(&self) -> Result<TlsState, StoreError> {
        let sql = "SELECT now(), version, (SELECT count(*) FROM certificates WHERE error IS NOT NULL),
                          ARRAY(SELECT period FROM ticket_secrets ORDER BY period),
                          ARRAY(SELECT secret FROM ticket_secrets ORDER BY period)
                   FROM certificates_version";
        let row = self.jobs.query(sql, &[]).await?.remove(0);

        let tickets = row.get::<_, Vec<i64>>(3).into_iter().zip(row.get::<_, Vec<&[u8]>>(4));
        let tickets =
            tickets.filter_map(|(period, bytes)| Some(TicketSecret { period, bytes: bytes.try_into().ok()? }));
        Ok(TlsState {
            now: time_of(row.get(0)),
            certificates_version: row.get(1),
            failing_hosts: row.get::<_, i64>(2) as u32,
            tickets: tickets.collect(),
        })
    }

    /// Stores each of `new` unless its period has a secret, and deletes the secrets of periods that are not `in_use`.
    pub async fn rotate_ticket_secrets(
        &self,
        new: &[TicketSecret],
        in_use: RangeInclusive<i64>,
    ) -> Result<(), StoreError> {
        let sql = "WITH old AS (DELETE FROM ticket_secrets WHERE period NOT BETWEEN $3 AND $4)
                   INSERT INTO ticket_secrets SELECT * FROM unnest($1, $2) ON CONFLICT DO NOTHING";
        let (periods, secrets) = (column(new, |secret| secret.period), column(new, |secret| &secret.bytes[..]));
        self.jobs.query(sql, &[&periods, &secrets, in_use.start(), in_use.end()]).await.map(drop)
    }

    /// One for each bucket, by its number.
    pub async fn bucket_summaries(&self) -> Result<Vec<BucketSummary>, StoreError> {
        let sql = "SELECT bucket, bit_xor(nonce), sum(octet_length(host) + coalesce(octet_length(pem), 0))
                   FROM certificates WHERE changed_at IS NOT NULL GROUP BY bucket";
        let mut summaries = vec![BucketSummary::default(); BUCKETS];
        for row in self.jobs.query(sql, &[]).await? {
            summaries[row.get::<_, i16>(0) as usize] = BucketSummary { digest: row.get(1), bytes: row.get(2) };
        }
        Ok(summaries)
    }

    pub async fn certificate_buckets(&self, numbers: &[u8]) -> Result<Vec<Bucket>, StoreError> {
        let sql = "SELECT bucket, nonce, host, changed_at, pem, expires_at FROM certificates
                   WHERE bucket = ANY ($1) AND changed_at IS NOT NULL";
        let rows = self.requests.query(sql, &[&column(numbers, |&number| i16::from(number))]).await?;

        let mut buckets = column(numbers, |&number| Bucket { number, digest: 0, entries: Vec::new() });
        for row in rows {
            let number = row.get::<_, i16>("bucket") as u8;
            let bucket = buckets.iter_mut().find(|bucket| bucket.number == number).expect("the bucket was asked for");
            let certificate = row.get::<_, Option<&str>>("pem").zip(optional_time(&row, "expires_at"));

            bucket.digest ^= row.get::<_, i64>("nonce");
            bucket.entries.push(CertificateEntry {
                host: row.get("host"),
                changed_at_ms: time_of(row.get("changed_at")).unix_ms(),
                certificate: certificate
                    .map(|(pem, expires_at)| CertificatePem { text: pem.into(), expires_at_ms: expires_at.unix_ms() }),
            });
        }
        Ok(buckets)
    }
}
