# Alert rules for sledmesh. Name this file under rule_files, and scrape every
# member in a job called "sledmesh". docs/monitoring.md explains the metrics.
groups:
  - name: sledmesh
    rules:
      - alert: SledmeshNodeDown
        expr: up{job="sledmesh"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
      - alert: SledmeshNotReady
        expr: sledmesh_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes; its /readyz says why"
      - alert: SledmeshDiskFull
        expr: sledmesh_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full; free some space, or delete sessions"
      - alert: SledmeshPeerDiskFull
        expr: sledmesh_peer_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.peer }} tells {{ $labels.instance }} that its disk is full; free some space, or delete sessions"
      - alert: SledmeshDiskCorruption
        expr: sledmesh_disk_corruptions_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} found damaged data; replace its data directory"
      - alert: SledmeshIdentityConflict
        expr: sledmesh_peer_conflict == 1
        labels: {severity: critical}
        annotations:
          summary: "Two processes or two keys claim to be {{ $labels.peer }}; see sledctl sleds"
      - alert: SledmeshPeerSendsBadData
        expr: increase(sledmesh_peer_records_refused_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refused a member's records or roster; sledctl sleds names the member"
      - alert: SledmeshPeerUnreachable
        expr: sledmesh_peer_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.peer }}"
      - alert: SledmeshPeerLagging
        expr: sledmesh_peer_lag_events > 10000 and sledmesh_peer_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.peer }} lacks {{ $value }} events that {{ $labels.instance }} holds"
      - alert: SledmeshRepliesMayRepeat
        expr: rate(sledmesh_replies_flagged_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps answering with may_repeat; bring back or retire the member that is down"
      - alert: SledmeshSlowDisk
        expr: histogram_quantile(0.99, rate(sledmesh_disk_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} are slow enough for hand-overs of sessions to time out"
      - alert: SledmeshCallsFail
        expr: sum by (instance) (rate(sledmesh_calls_total{code=~"INTERNAL|UNKNOWN|DATA_LOSS"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls fail on {{ $labels.instance }}; see its log"
      - alert: SledmeshManyRefusals
        expr: rate(sledmesh_refusals_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests ({{ $labels.reason }})"
      - alert: SledmeshShortOfMemory
        expr: rate(sledmesh_memory_refusals_total[5m]) > 0 or rate(sledmesh_memory_evictions_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning callers away for lack of memory; raise --max-memory"
      - alert: SledmeshConnectionLimit
        expr: increase(sledmesh_connections_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.port }} port of {{ $labels.instance }} reached its limit of connections"
      - alert: SledmeshClockSkew
        expr: abs(sledmesh_peer_clock_skew_seconds) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clocks of {{ $labels.instance }} and {{ $labels.peer }} disagree"
      - alert: SledmeshCertificateExpires
        expr: sledmesh_tls_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} expires within two weeks"
      - alert: SledmeshPromptCacheCollapses
        expr: sum by (cause) (increase(sledmesh_prompt_cache_warnings_total{cause!="expired"}[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Prompts keep missing the provider's cache ({{ $labels.cause }})"
