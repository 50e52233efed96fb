# Prometheus alert rules for lastrites. They expect the controllers' scrape job to be named `lastrites`.
#
# Every controller of one database reports the same gauges, so those are combined with `max`. Each has its own
# counters, so those are combined with `sum`.
groups:
  - name: lastrites
    rules:
      - alert: LastritesDown
        expr: absent(up{job="lastrites"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No controller answers, so every destroy is blocked.

      - alert: LastritesStoreFailing
        expr: sum(increase(lastrites_store_errors_total[10m])) + sum(increase(lastrites_output_dropped_bytes_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: The controller's database is failing or full. See the controller's log.

      - alert: LastritesRunNeedsAttention
        expr: max by (kind) (lastrites_alerts{kind=~"run-failed|needs-decision"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A run has stopped. See `lastrites run list`.

      - alert: LastritesTeardownMissed
        # A series appears with its first event, which `increase` alone would not count.
        expr: |
          sum(increase(lastrites_notices_ended_total{state="missed"}[1h])) > 0
          or sum(lastrites_notices_ended_total{state="missed"} unless lastrites_notices_ended_total offset 1h) > 0
        labels: { severity: warning }
        annotations:
          summary: A host was removed without its whole teardown. See `lastrites notice list`.

      - alert: LastritesGroupBroken
        expr: max(lastrites_broken_groups) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A group's instances may be removed with no teardown. See `lastrites group list`.

      - alert: LastritesNodesNotReady
        expr: max by (kind) (lastrites_alerts{kind=~"conflict|rehearsal-failed"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Some teardowns would not work. See `lastrites status`.

      - alert: LastritesNodesOffline
        expr: max(lastrites_nodes{state="in-service", connected="false"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Nodes in service are offline. See `lastrites status`.

      - alert: LastritesNotificationsStuck
        expr: max(lastrites_pending_notifications) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A receiver does not accept notifications. See `lastrites notification list`.

      - alert: LastritesCredentialsRefused
        expr: sum(rate(lastrites_keys_refused_total[5m])) + sum(rate(lastrites_links_refused_total[5m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: API keys or agents keep being refused. See `lastrites audit`.
