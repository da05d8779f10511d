//! The writer's background work. Every job is safe to run on several writers at once.

mod schedule;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::config::WriterSettings;
use crate::link::time::Time;
use crate::tls::ManagedCertificates;
use crate::writer::metrics::Metrics;
use crate::writer::service::Services;
use crate::writer::store::Sweep;
use schedule::{repeat, repeat_with_pauses};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

pub fn start(services: &Arc<Services>, config: &WriterSettings, metrics: &Metrics) {
    let creates_paused = metrics.creates_paused.clone();
    repeat(services, "read the domains and the blocklist", SECOND / 2, move |services| {
        let creates_paused = creates_paused.clone();
        async move {
            creates_paused.set(services.settings.refresh().await?.versions.creates_paused.into());
            Ok(false)
        }
    });
    repeat(services, "index links for search", SECOND, async |services| Ok(services.search.update_index().await?));
    repeat(services, "send used clicks to the edges", SECOND, async |services| {
        Ok(services.visits.publish_used_clicks().await?)
    });
    repeat(services, "read the sinks", SECOND / 2, async |services| {
        services.sink_registry.refresh().await?;
        Ok(false)
    });
    repeat(services, "purge the CDN", SECOND / 4, async |services| services.cdn.purge().await);

    start_bulk_jobs(services);
    start_blocklist_jobs(services, config);
    start_safe_browsing_jobs(services);
    start_scoring_jobs(services);
    start_certificate_jobs(services);
    start_click_jobs(services);
    start_event_jobs(services);
    start_maintenance_jobs(services);
}

/// Keeps the certificates of this writer's own TLS listeners up to date.
pub fn follow_certificates(services: &Arc<Services>, managed: ManagedCertificates) {
    let managed = Arc::new(Mutex::new(managed));
    repeat(services, "update this writer's certificates", SECOND, move |services| {
        let managed = managed.clone();
        async move {
            let mut managed = managed.lock().await;
            managed.drop_expired(Time::now());
            services.tls.update_own(&mut managed).await?;
            Ok(false)
        }
    });
}

fn start_certificate_jobs(services: &Arc<Services>) {
    repeat(services, "read the certificates and ticket secrets", SECOND, async |services| {
        services.tls.refresh().await?;
        Ok(false)
    });
    repeat(services, "order certificates", SECOND, async |services| {
        services.certificates.update_hosts().await?;
        if let Some(issuer) = &services.issuer {
            issuer.start_orders().await?;
        }
        Ok(false)
    });
    repeat(services, "read the CA's renewal information", SECOND, async |services| {
        if let Some(issuer) = &services.issuer {
            issuer.check_renewals().await?;
        }
        Ok(false)
    });
}

fn start_bulk_jobs(services: &Arc<Services>) {
    // A turn does its own waiting, so that a new job can end the wait.
    repeat_with_pauses(services, "run bulk jobs", SECOND, async |services| {
        services.bulk_runner.take_turn().await?;
        Ok(Duration::ZERO)
    });
    repeat(services, "delete old bulk jobs", MINUTE, async |services| {
        Ok(services.bulk_runner.delete_old_jobs().await?)
    });
}

fn start_blocklist_jobs(services: &Arc<Services>, config: &WriterSettings) {
    repeat(services, "sweep links against the blocklist", SECOND / 2, async |services| {
        services.link_sweeper.step(Sweep::AllLinks).await
    });
    repeat(services, "lift blocks", SECOND, async |services| services.link_sweeper.step(Sweep::BlockedLinks).await);
    repeat(services, "check domains against the blocklist", SECOND / 4, async |services| {
        services.domain_sweeper.step().await?;
        Ok(false)
    });

    for source in config.blocklist_feed.clone() {
        repeat(services, "store a threat feed", config.blocklist_refresh.max(SECOND), move |services| {
            let source = source.clone();
            async move {
                services.blocklist.refresh_feed(&source).await?;
                Ok(false)
            }
        });
    }

    let sources = config.blocklist_feed.clone();
    repeat(services, "record which threat feeds are in use", MINUTE, move |services| {
        let sources = sources.clone();
        async move {
            services.blocklist.keep_feeds(&sources).await?;
            Ok(false)
        }
    });
}

fn start_safe_browsing_jobs(services: &Arc<Services>) {
    repeat(services, "check popular links with Safe Browsing", SECOND, async |services| {
        services.screener.recheck_popular().await
    });
    repeat(services, "check Safe Browsing's hits again", SECOND, async |services| {
        services.screener.recheck_hits().await
    });
    // This runs without an API key too, so that hits lapse after the operator has removed the key.
    repeat(services, "put Safe Browsing's hits on the blocklist", SECOND, async |services| {
        services.screener.publish_hits().await?;
        Ok(false)
    });
}

fn start_scoring_jobs(services: &Arc<Services>) {
    // While it is behind, as during an import, it works for only a quarter of the time.
    repeat_with_pauses(services, "score links for abuse", SECOND, async |services| {
        let started = Instant::now();
        Ok(if services.scorer.score_changes().await? { 3 * started.elapsed() } else { SECOND })
    });
    repeat(services, "look for bursts of clicks", 2 * SECOND, async |services| {
        services.scorer.score_bursts().await?;
        Ok(false)
    });
    repeat(services, "count the links that wait for review", 10 * SECOND, async |services| {
        services.scorer.count_waiting().await?;
        Ok(false)
    });
    repeat(services, "delete old evidence of abuse", MINUTE, async |services| {
        Ok(services.scorer.delete_old_evidence().await?)
    });
}

fn start_click_jobs(services: &Arc<Services>) {
    repeat_with_pauses(services, "fold clicks", SECOND, async |services| Ok(services.folder.fold().await?));
    repeat(services, "note edits for the statistics", SECOND, async |services| {
        Ok(services.folder.follow_edits().await?)
    });
    repeat(services, "note where the log of clicks starts", MINUTE / 2, async |services| {
        services.folder.raise_floor().await?;
        Ok(false)
    });
    repeat(services, "roll hours up into days", 5 * SECOND, async |services| Ok(services.folder.roll_up().await?));
}

fn start_event_jobs(services: &Arc<Services>) {
    repeat(services, "deliver link events", SECOND / 5, async |services| {
        services.outbox.start_deliveries().await?;
        Ok(false)
    });
    repeat(services, "check the sinks' backlogs", SECOND, async |services| {
        Ok(services.outbox.check_backlogs().await?)
    });
    repeat(services, "delete the events of removed sinks", 5 * SECOND, async |services| {
        Ok(services.outbox.delete_orphans().await?)
    });
}

fn start_maintenance_jobs(services: &Arc<Services>) {
    repeat(services, "reclaim links", 2 * SECOND, async |services| Ok(services.maintenance.reclaim_links().await?));
    repeat(services, "erase links' histories", 2 * SECOND, async |services| {
        Ok(services.audit.finish_erasure().await?)
    });
    repeat(services, "trim the audit log", MINUTE, async |services| Ok(services.audit.expire_entries().await?));
    repeat(services, "record when keys were used", SECOND, async |services| {
        services.keys.record_uses().await?;
        Ok(false)
    });
    repeat(services, "finish interrupted commits", 2 * SECOND, async |services| {
        services.maintenance.finish_prepared_transactions().await?;
        Ok(false)
    });
    repeat(services, "look for a hung writer", 2 * SECOND, async |services| {
        services.maintenance.free_stuck_lock().await?;
        Ok(false)
    });
    repeat(services, "delete the rate limits' full buckets", 10 * SECOND, async |services| {
        Ok(services.limits.delete_full_buckets().await?)
    });
    repeat(services, "delete old rows", MINUTE, async |services| Ok(services.maintenance.delete_old_rows().await?));
}
