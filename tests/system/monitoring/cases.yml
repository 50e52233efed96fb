# For `promtool test rules`. Each case checks one time at which its alert is silent, and one at which it fires.
rule_files: [../../../packaging/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="lastrites", instance="a"}', values: 1x9 0x50 }
      - { series: 'up{job="lastrites", instance="b"}', values: 1x19 0x40 }
    alert_rule_test:
      - { eval_time: 15m, alertname: LastritesDown }
      - eval_time: 25m
        alertname: LastritesDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No controller answers, so every destroy is blocked." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_store_errors_total', values: 0x19 1x40 }
      - { series: 'lastrites_output_dropped_bytes_total', values: 0x60 }
    alert_rule_test:
      - { eval_time: 15m, alertname: LastritesStoreFailing }
      - eval_time: 22m
        alertname: LastritesStoreFailing
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The controller's database is failing or full. See the controller's log." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_alerts{kind="needs-decision"}', values: 0x19 1x40 }
      - { series: 'lastrites_alerts{kind="conflict"}', values: 1x60 }
    alert_rule_test:
      - { eval_time: 22m, alertname: LastritesRunNeedsAttention }
      - eval_time: 30m
        alertname: LastritesRunNeedsAttention
        exp_alerts:
          - exp_labels: { severity: critical, kind: needs-decision }
            exp_annotations: { summary: "A run has stopped. See `lastrites run list`." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_notices_ended_total{source="api", state="missed"}', values: _x20 1x100 }
    alert_rule_test:
      - { eval_time: 100m, alertname: LastritesTeardownMissed }
      - eval_time: 25m
        alertname: LastritesTeardownMissed
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A host was removed without its whole teardown. See `lastrites notice list`." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_notices_ended_total{source="api", state="missed"}', values: 1x89 2x30 }
    alert_rule_test:
      - { eval_time: 80m, alertname: LastritesTeardownMissed }
      - eval_time: 95m
        alertname: LastritesTeardownMissed
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A host was removed without its whole teardown. See `lastrites notice list`." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_broken_groups', values: 0x19 1x40 }
    alert_rule_test:
      - { eval_time: 22m, alertname: LastritesGroupBroken }
      - eval_time: 30m
        alertname: LastritesGroupBroken
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "A group's instances may be removed with no teardown. See `lastrites group list`." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_alerts{kind="rehearsal-failed"}', values: 0x19 3x40 }
    alert_rule_test:
      - { eval_time: 30m, alertname: LastritesNodesNotReady }
      - eval_time: 40m
        alertname: LastritesNodesNotReady
        exp_alerts:
          - exp_labels: { severity: warning, kind: rehearsal-failed }
            exp_annotations: { summary: "Some teardowns would not work. See `lastrites status`." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_nodes{state="in-service", connected="false"}', values: 0x19 2x40 }
      - { series: 'lastrites_nodes{state="torn-down", connected="false"}', values: 9x60 }
    alert_rule_test:
      - { eval_time: 45m, alertname: LastritesNodesOffline }
      - eval_time: 55m
        alertname: LastritesNodesOffline
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Nodes in service are offline. See `lastrites status`." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_pending_notifications', values: 0x19 4x40 }
    alert_rule_test:
      - { eval_time: 30m, alertname: LastritesNotificationsStuck }
      - eval_time: 40m
        alertname: LastritesNotificationsStuck
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A receiver does not accept notifications. See `lastrites notification list`." }
  - interval: 1m
    input_series:
      - { series: 'lastrites_keys_refused_total', values: 0x19 1+1x60 }
      - { series: 'lastrites_links_refused_total', values: 0x80 }
    alert_rule_test:
      - { eval_time: 40m, alertname: LastritesCredentialsRefused }
      - eval_time: 60m
        alertname: LastritesCredentialsRefused
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "API keys or agents keep being refused. See `lastrites audit`." }
