# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: each objective fires when it is missed
    interval: 1m
    input_series:
      - {series: 'carom_edge_answers_total{kind="visit", status="302"}', values: 0+10000x20}
      - {series: 'carom_edge_answers_total{kind="visit", status="503"}', values: 0+20x20}
      - {series: 'carom_edge_redirect_duration_seconds_bucket{le="0.02"}', values: 0+98x20}
      - {series: 'carom_edge_redirect_duration_seconds_bucket{le="0.05"}', values: 0+100x20}
      - {series: 'carom_edge_redirect_duration_seconds_bucket{le="+Inf"}', values: 0+100x20}
      - {series: 'carom_writer_call_duration_seconds_bucket{call="POST /api/v1/urls", le="0.1"}', values: 0+98x20}
      - {series: 'carom_writer_call_duration_seconds_bucket{call="POST /api/v1/urls", le="0.25"}', values: 0+100x20}
      - {series: 'carom_writer_call_duration_seconds_bucket{call="POST /api/v1/urls", le="+Inf"}', values: 0+100x20}
      - {series: carom_edge_feed_lag_seconds, values: 0+60x20}
      - {series: carom_edge_key_refused, values: 1+0x20}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{}', value: 5}]
  - name: none fires just inside them
    interval: 1m
    input_series:
      - {series: 'carom_edge_answers_total{kind="visit", status="302"}', values: 0+10000x20}
      - {series: 'carom_edge_answers_total{kind="visit", status="503"}', values: 0+1x20}
      - {series: 'carom_edge_redirect_duration_seconds_bucket{le="0.02"}', values: 0+995x20}
      - {series: 'carom_edge_redirect_duration_seconds_bucket{le="+Inf"}', values: 0+1000x20}
      - {series: carom_edge_feed_lag_seconds, values: 5+0x20}
      - {series: carom_edge_key_refused, values: 0+0x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - name: a 45-day certificate alerts only once its renewal is overdue, from an edge's metrics alone
    interval: 1m
    input_series:
      # These expire in 15 days, 9 days and 2 days.
      - {series: 'carom_edge_certificate_expiry_timestamp_seconds{instance="due"}', values: 1296000+0x20}
      - {series: 'carom_edge_certificate_expiry_timestamp_seconds{instance="late"}', values: 777600+0x20}
      - {series: 'carom_edge_certificate_expiry_timestamp_seconds{instance="last"}', values: 172800+0x20}
      - {series: 'carom_edge_certificates_withheld{instance="due"}', values: 0+0x20}
      - {series: 'carom_edge_certificates_withheld{instance="late"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CaromCertificateExpiresSoon", instance="late"}', value: 1}
          - {labels: '{alertname="CaromCertificateExpiresSoon", instance="last"}', value: 1}
          - {labels: '{alertname="CaromCertificateExpiring", instance="last"}', value: 1}
          - {labels: '{alertname="CaromCertificatesWithheld", instance="late"}', value: 1}
  - name: failing orders alert after a day, and a writer's own certificate alerts too
    interval: 1m
    input_series:
      - {series: carom_edge_certificates_failing, values: 1+0x1450}
      - {series: carom_writer_certificate_expiry_timestamp_seconds, values: 777600+0x1450}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 23h
        exp_samples: [{labels: '{alertname="CaromCertificateExpiresSoon"}', value: 1}]
      - expr: count(ALERTS{alertstate="firing", alertname="CaromCertificateOrdersFailing"})
        eval_time: 24h5m
        exp_samples: [{labels: '{}', value: 1}]
  - name: a replica alerts when it is unusable for most of the time, and not for a moment
    interval: 1m
    input_series:
      - {series: 'carom_writer_replicas_unusable{instance="down"}', values: 1+0x20}
      - {series: 'carom_writer_replicas_unusable{instance="restarted"}', values: 0+0x15 1 1 0 0 0}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS)
        eval_time: 20m
        exp_samples: [{labels: '{alertname="CaromReplicaUnusable", instance="down"}', value: 1}]
  - name: the click log alerts when it is well past the age that heavy traffic gives it
    interval: 1m
    input_series:
      - {series: 'carom_writer_click_log_age_seconds{instance="busy"}', values: 300+0x20}
      - {series: 'carom_writer_click_log_age_seconds{instance="behind"}', values: 0+60x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS)
        eval_time: 20m
        exp_samples: [{labels: '{alertname="CaromClickLogBehind", instance="behind"}', value: 1}]
  - name: a writer's 503s alert when they go on, and not after one burst
    interval: 1m
    input_series:
      - {series: 'carom_writer_answers_total{call="POST /api/v1/urls", status="201"}', values: 0+1000x40}
      - {series: 'carom_writer_answers_total{call="POST /api/v1/urls", status="503"}', values: 0 0 50+0x20 51+1x18}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 13m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="CaromWriterUnavailable"}', value: 1}]
  - name: a sink alerts once for all writers, when it is behind or loses events
    interval: 1m
    input_series:
      - {series: 'carom_writer_sink_lag_seconds{sink="down", instance="a"}', values: 0+60x20}
      - {series: 'carom_writer_sink_lag_seconds{sink="down", instance="b"}', values: 0+60x20}
      - {series: 'carom_writer_sink_lag_seconds{sink="fine", instance="a"}', values: 1+0x20}
      - {series: 'carom_writer_sink_events_total{sink="down", outcome="dropped"}', values: 0+0x15 5+5x4}
      - {series: 'carom_writer_sink_events_total{sink="fine", outcome="dropped"}', values: 7+0x20}
      - {series: 'carom_writer_sink_events_total{sink="fine", outcome="delivered"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, sink) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CaromSinkBehind", sink="down"}', value: 1}
          - {labels: '{alertname="CaromSinkLosingEvents", sink="down"}', value: 1}
