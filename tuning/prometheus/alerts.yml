groups:
  - name: carom-objectives
    rules:
      # 99.99% availability allows 0.01% errors. At 14.4 times that error rate, a month's budget is spent in two days.
      - alert: CaromAvailability
        expr: |
          sum(rate(carom_edge_answers_total{kind="visit", status=~"5.."}[1h])) / sum(rate(carom_edge_answers_total{kind="visit"}[1h])) > 14.4 * 0.0001
          and
          sum(rate(carom_edge_answers_total{kind="visit", status=~"5.."}[5m])) / sum(rate(carom_edge_answers_total{kind="visit"}[5m])) > 14.4 * 0.0001
        labels: {severity: page}
        annotations: {summary: Visitors get errors faster than 99.99% availability allows.}
      - alert: CaromRedirectsSlow
        expr: histogram_quantile(0.99, sum by (le, instance) (rate(carom_edge_redirect_duration_seconds_bucket[5m]))) > 0.02
        for: 5m
        labels: {severity: page}
        annotations: {summary: The redirect p99 is above 20 ms. Look at major faults and loop stalls.}
      - alert: CaromCreatesSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(carom_writer_call_duration_seconds_bucket{call="POST /api/v1/urls"}[5m]))) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: The create p99 is above 100 ms. Look at commit latency.}
      - alert: CaromEdgeKeyRefused
        expr: carom_edge_key_refused == 1
        for: 1m
        labels: {severity: page}
        annotations: {summary: The writer refuses an edge's key. New links answer 503 there and edits do not arrive. Give it a new key.}
      - alert: CaromFeedLag
        expr: carom_edge_feed_lag_seconds > 30
        for: 1m
        labels: {severity: page}
        annotations: {summary: An edge is not getting changes. It still serves the links that it has.}
      # While one Citus worker is down, the writers stay ready and the feed may not lag. One short burst does not fire this.
      - alert: CaromWriterUnavailable
        expr: sum(rate(carom_writer_answers_total{status="503"}[5m])) > 0
        for: 10m
        labels: {severity: page}
        annotations: {summary: "Writers keep answering 503. Their logs say why; on Citus, look for a worker that is down."}

  - name: carom-data
    rules:
      - alert: CaromCreatesPaused
        expr: carom_writer_creates_paused > 0 or carom_edge_feed_diverged > 0
        labels: {severity: page}
        annotations: {summary: An edge and the database disagree. Run `carom edges`.}
      - alert: CaromTableDamaged
        expr: carom_edge_table_damaged_shards > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: An edge has not been able to repair its table.}
      - alert: CaromClicksDropped
        expr: increase(carom_edge_clicks_dropped_total[10m]) > 0
        labels: {severity: ticket}
        annotations: {summary: An edge is dropping clicks. Look at its spool.}
      - alert: CaromClickLogBehind
        expr: min_over_time(carom_writer_click_log_age_seconds[5m]) > 450
        labels: {severity: ticket}
        annotations: {summary: Clicks arrive faster than they are folded. Add a writer.}
      - alert: CaromPurgesStuck
        expr: min_over_time(carom_writer_purges_waiting[10m]) > 0
        labels: {severity: ticket}
        annotations: {summary: The CDN is not taking purges. Run `carom domains cdn HOST`.}
      - alert: CaromReplicaUnusable
        expr: avg_over_time(carom_writer_replicas_unusable[10m]) > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A replica is down, lags or follows another server, so the primary does its reads. The writer's log says which."}

  - name: carom-certificates
    rules:
      # A 45-day certificate is renewed when 15 days are left, so this fires after 5 days of failures.
      - alert: CaromCertificateExpiresSoon
        expr: |
          carom_edge_certificate_expiry_timestamp_seconds - time() < 10 * 86400
          or carom_writer_certificate_expiry_timestamp_seconds - time() < 10 * 86400
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A certificate expires within 10 days. Run `carom certificates list --failing`, or replace the --tls-cert file."}
      - alert: CaromCertificateExpiring
        expr: |
          carom_edge_certificate_expiry_timestamp_seconds - time() < 3 * 86400
          or carom_writer_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        for: 10m
        labels: {severity: page}
        annotations: {summary: "A certificate expires within 3 days, or has expired."}
      # A new domain's DNS often takes some hours to be set up. Writers and edges all report the same count.
      - alert: CaromCertificateOrdersFailing
        expr: max(carom_edge_certificates_failing or carom_writer_certificates_failing) > 0
        for: 1d
        labels: {severity: ticket}
        annotations: {summary: Certificate orders have been failing for a day. Run `carom certificates list --failing`.}
      - alert: CaromCertificatesWithheld
        expr: carom_edge_certificates_withheld == 1
        for: 5m
        labels: {severity: page}
        annotations: {summary: An edge gets no certificates because it reaches the writer over plain HTTP. Give it an https URL.}
      # Every writer reports the same figures for a sink.
      - alert: CaromSinkBehind
        expr: max by (sink) (carom_writer_sink_lag_seconds) > 300
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "A sink's events have waited for over 5 minutes. Run `carom sinks` to see its last error."}
      - alert: CaromSinkLosingEvents
        expr: max by (sink, outcome) (increase(carom_writer_sink_events_total{outcome!="delivered"}[15m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A sink has refused events, or its queue was full and dropped some. Run `carom sinks`."}
