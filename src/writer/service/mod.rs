//! The writer's rules, with no HTTP server in them. The API, the console and the jobs call these services.
//!
//! Each service holds only what it needs. `Services` builds them all and connects them.

pub mod abuse;
pub mod audit;
pub mod auth;
pub mod bulk;
pub mod cdn;
pub mod certificates;
pub mod domains;
pub mod events;
pub mod export;
pub mod import;
pub mod json;
pub mod links;
pub mod maintenance;
mod previews;
pub mod recovery;
pub mod replication;
pub mod search;
pub mod settings;
pub mod sinks;
pub mod stats;
pub mod visits;

use std::sync::Arc;

use tokio::sync::Notify;

use super::metrics::Metrics;
use super::store::Store;
use crate::config::{AcmeSettings, CommonSettings, WriterSettings};
use crate::link::{PublicUrl, Schemes};
use crate::scoring::HostClassifier;
use abuse::{
    AbuseScorer, BlocklistService, DomainSweeper, LinkSweeper, ReportService, ReviewService, SafeBrowsing, Screener,
};
use audit::AuditService;
use auth::{AccessPolicy, KeyService, RateLimits, SessionService, TokenSigner};
use bulk::{BulkRunner, BulkService, UploadService};
use cdn::CdnService;
use certificates::{CertificateIssuer, CertificateService, TlsDistribution};
use domains::DomainService;
use events::{ClickRelay, OutboxDispatcher, Subscribers, TailService, UrlSealer};
use export::Exporter;
use import::Importer;
use links::{CodeGenerator, CountrySources, GroupCommitter, HashPool, LinkCreator, LinkService, ResponseReplayer};
use maintenance::Maintenance;
use recovery::RecoveryService;
use replication::{EntrySigner, ReplicationService};
use search::LinkSearch;
use settings::SettingsCache;
use sinks::{SinkRegistry, SinkService};
use stats::{ClickFolder, ClickIngest, StatsService};
use visits::VisitService;

pub struct Services {
    pub settings: Arc<SettingsCache>,

    pub access: AccessPolicy,
    pub keys: Arc<KeyService>,
    pub sessions: SessionService,
    pub tokens: TokenSigner,
    pub limits: Arc<RateLimits>,
    pub audit: AuditService,

    pub creator: LinkCreator,
    pub links: Arc<LinkService>,
    pub visits: VisitService,
    pub countries: CountrySources,
    pub search: LinkSearch,
    pub domains: Arc<DomainService>,
    pub importer: Arc<Importer>,
    pub exporter: Exporter,
    pub uploads: UploadService,
    pub bulk: BulkService,
    pub bulk_runner: BulkRunner,
    pub stats: StatsService,
    pub clicks: ClickIngest,
    pub folder: Arc<ClickFolder>,

    pub blocklist: BlocklistService,
    pub screener: Arc<Screener>,
    pub scorer: Arc<AbuseScorer>,
    pub review: ReviewService,
    pub reports: ReportService,
    pub link_sweeper: LinkSweeper,
    pub domain_sweeper: DomainSweeper,

    pub certificates: CertificateService,
    /// `None` without `--acme`.
    pub issuer: Option<Arc<CertificateIssuer>>,
    pub tls: TlsDistribution,

    pub sinks: SinkService,
    pub sink_registry: Arc<SinkRegistry>,
    pub subscribers: Arc<Subscribers>,
    pub relay: ClickRelay,
    pub outbox: Arc<OutboxDispatcher>,
    pub tails: TailService,

    pub cdn: CdnService,
    pub replication: ReplicationService,
    pub recovery: RecoveryService,
    pub maintenance: Maintenance,
}

impl Services {
    /// Reads the installation's secrets, domains and blocklist, and starts the task that commits new links.
    pub async fn start(
        store: Store,
        public_url: PublicUrl,
        config: &WriterSettings,
        common: &CommonSettings,
        acme: &AcmeSettings,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let secrets = store.secrets().await?;
        let origin = format!("carom-{:016x}", secrets.installation);
        let tls = TlsDistribution::load(store.clone(), &public_url, metrics.certificates_failing.clone()).await?;
        let settings = Arc::new(SettingsCache::load(store.clone(), public_url).await?);
        let schemes = Arc::new(Schemes::new(&config.allow_scheme));

        let keys = Arc::new(KeyService::new(store.clone()));
        let tokens = TokenSigner::new(&secrets.token_key);
        let limits =
            Arc::new(RateLimits::start(store.clone(), config, &secrets.token_key, metrics.limit_writers.clone()).await);
        let screener = Arc::new(Screener::new(store.clone(), SafeBrowsing::new(config)?));
        let classifier = HostClassifier::new(&config.well_known_host);
        let scorer =
            Arc::new(AbuseScorer::new(store.clone(), settings.clone(), classifier, metrics.reviews_waiting.clone()));

        let passwords = Arc::new(HashPool::default());
        let codes = CodeGenerator::new(store.clone(), &secrets.code_key);
        let committer =
            Arc::new(GroupCommitter::start(store.clone(), settings.clone(), codes, metrics.commit_duration.clone()));
        let replayer = ResponseReplayer::new(store.clone(), schemes.clone(), limits.clone());
        let creator = LinkCreator::new(
            settings.clone(),
            schemes.clone(),
            limits.clone(),
            screener.clone(),
            committer.clone(),
            replayer,
            tokens.clone(),
            passwords.clone(),
        );
        let links = Arc::new(LinkService::new(
            store.clone(),
            settings.clone(),
            schemes.clone(),
            limits.clone(),
            screener.clone(),
            passwords.clone(),
        ));
        let domains = Arc::new(DomainService::new(store.clone(), settings.clone(), schemes.clone()));
        let importer = Arc::new(Importer {
            store: store.clone(),
            settings: settings.clone(),
            schemes: schemes.clone(),
            domains: domains.clone(),
            committer,
            passwords: passwords.clone(),
            limits: limits.clone(),
            screener: screener.clone(),
            origin: origin.clone(),
        });
        let new_job = Arc::new(Notify::new());
        let bulk = BulkService {
            store: store.clone(),
            settings: settings.clone(),
            schemes: schemes.clone(),
            screener: screener.clone(),
            passwords,
            limits: limits.clone(),
            new_job: new_job.clone(),
        };
        let bulk_runner = BulkRunner {
            store: store.clone(),
            settings: settings.clone(),
            schemes,
            screener: screener.clone(),
            limits: limits.clone(),
            importer: importer.clone(),
            new_job: new_job.clone(),
        };
        let folder = Arc::new(ClickFolder::new(store.clone(), config.hourly_stats_age, metrics.click_log_age.clone()));
        let sink_registry = Arc::new(SinkRegistry::load(store.clone()).await?);
        let issuer = acme.acme.then(|| CertificateIssuer::new(store.clone(), acme, metrics.certificate_orders.clone()));

        let subscribers = Arc::new(Subscribers::new(store.clone()));
        let sealer = Arc::new(UrlSealer::new(&secrets.token_key));
        let relay = ClickRelay::new(
            store.clone(),
            settings.clone(),
            sink_registry.clone(),
            subscribers.clone(),
            sealer.clone(),
        );
        let outbox = OutboxDispatcher::new(
            store.clone(),
            settings.clone(),
            sink_registry.clone(),
            metrics.sinks.clone(),
            config.queued_events_max,
        );

        Ok(Self {
            access: AccessPolicy { allows_anonymous: config.anonymous },
            sessions: SessionService::new(
                store.clone(),
                settings.clone(),
                keys.clone(),
                common.management_host.clone(),
            ),
            audit: AuditService::new(store.clone(), settings.clone(), links.clone(), config.audit_retention),
            visits: VisitService::new(store.clone(), settings.clone(), limits.clone(), sealer),
            countries: CountrySources::new(store.clone(), common),
            search: LinkSearch::new(store.clone(), settings.clone()),
            uploads: UploadService::new(store.clone(), settings.clone(), importer.clone(), new_job),
            importer,
            bulk,
            bulk_runner,
            exporter: Exporter::new(store.clone(), settings.clone(), origin),
            stats: StatsService::new(store.clone(), settings.clone(), links.clone(), common.totals_only),
            clicks: ClickIngest::new(
                store.clone(),
                settings.clone(),
                screener.clone(),
                scorer.clone(),
                folder.clone(),
                metrics.clicks.clone(),
                common.totals_only,
            ),
            blocklist: BlocklistService::new(store.clone(), settings.clone()),
            review: ReviewService::new(store.clone(), settings.clone(), scorer.clone()),
            reports: ReportService::new(store.clone(), settings.clone(), limits.clone(), scorer.clone()),
            link_sweeper: LinkSweeper::new(store.clone(), settings.clone()),
            domain_sweeper: DomainSweeper::new(store.clone(), settings.clone()),
            certificates: CertificateService::new(store.clone(), settings.clone(), &common.management_host, acme.acme),
            issuer: issuer.transpose()?.map(Arc::new),
            tls,
            sinks: SinkService::new(store.clone(), settings.clone(), sink_registry.clone()),
            sink_registry,
            subscribers,
            relay,
            outbox: Arc::new(outbox),
            tails: TailService::new(store.clone(), settings.clone()),
            cdn: CdnService::new(store.clone(), settings.clone(), common.cdn, metrics.purges_waiting.clone()),
            replication: ReplicationService::new(store.clone(), settings.clone(), EntrySigner::new(&secrets.token_key)),
            recovery: RecoveryService::new(store.clone(), settings.clone(), keys.clone()),
            maintenance: Maintenance::new(store, config.expired_grace),
            folder,
            settings,
            keys,
            tokens,
            limits,
            creator,
            links,
            domains,
            screener,
            scorer,
        })
    }
}
