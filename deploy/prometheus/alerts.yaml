# Alert rules for Nearside. Only NearsideDown assumes anything about the scrape:
# a job named "nearside".
groups:
  - name: nearside
    rules:
      - alert: NearsideDown
        expr: up{job="nearside"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Nearside on {{ $labels.instance }} does not answer.
          description: Its application may have no way to Redis. Check the process and its log.

      - alert: NearsideUpstreamDown
        expr: nearside_upstream_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis at {{ $labels.address }}."
          description: Clients are refused, or on a Cluster get CLUSTERDOWN for that node. Run nearside check --connect there.

      # Before a first contact with a sentinel there is no node to report as down.
      - alert: NearsideNotReady
        expr: nearside_ready == 0 unless ignoring (address) nearside_upstream_up
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found no Redis."
          description: Run nearside check --connect there.

      - alert: NearsideMismatch
        expr: increase(nearside_mismatches_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The cache on {{ $labels.instance }} differed from Redis.
          description: The log names the key. Exclude it with a rule, or set cache.mode to bypass.

      - alert: NearsideDegraded
        expr: nearside_degraded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} forwards some reads without caching."
          description: The field degraded in NEARSIDE INFO says why.

      - alert: NearsideLeaseLapsed
        expr: nearside_upstream_lease_age_seconds > ignoring (address) group_left nearside_max_staleness_seconds
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has stopped serving hits from {{ $labels.address }}."
          description: Redis takes longer than max-staleness to answer. Look for slow commands or a slow network.

      - alert: NearsideRefusingKeys
        expr: rate(nearside_refused_keys_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cache on {{ $labels.instance }} is full and cannot evict.
          description: Choose an allkeys policy or raise maxmemory. NEARSIDE ADVISE compares them.

      # The margins keep it quiet for a proxy that adds a trip only now and then.
      - alert: NearsideNetLoss
        expr: |
          rate(nearside_added_round_trips_total[15m]) - rate(nearside_saved_round_trips_total[15m])
            > 0.01 * rate(nearside_round_trips_total[15m])
          and rate(nearside_round_trips_total[15m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} adds more round trips than it saves."
          description: Its application would be faster on Redis directly. NEARSIDE ADVISE names the commands.

      - alert: NearsideServingStale
        expr: rate(nearside_stale_hits_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has answered reads with values that may be out of date."
          description: Redis did not answer, and stale-if-error applied. The status page shows each node's state.

      - alert: NearsideLowHitRatio
        expr: |
          rate(nearside_hits_total[15m]) + rate(nearside_shadow_hits_total[15m])
            < 0.25 * rate(nearside_misses_total[15m])
          and rate(nearside_misses_total[15m]) > 10
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Under 20% of cacheable reads hit on {{ $labels.instance }}.
          description: A miss costs Redis more than a direct read. See NEARSIDE ADVISE.

      - alert: NearsideLosingClients
        expr: rate(nearside_rejected_clients_total[5m]) + rate(nearside_dropped_clients_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps rejecting or dropping clients."
          description: Check the log, the limits and protected-mode.
