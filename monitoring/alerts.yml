# Every node reports its whole cluster's groups, topics and store, so those series are taken by max.
# Sends and the file system are each node's own.
groups:
  - name: gantry
    rules:
      - record: cluster:messages_in:rate5m
        expr: sum by (cluster) (max by (cluster, shard) (rate(gantry_messages_in_total[5m])))

      - alert: GantryBacklog
        expr: max by (cluster, consumer_group, topic) (rocketmq_consumer_lag_messages) > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} is {{ $value }} messages behind in {{ $labels.topic }}"

      - alert: GantryDelay
        expr: max by (cluster, consumer_group, topic) (rocketmq_consumer_lag_latency) / 1000 > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A message of {{ $labels.topic }} has waited {{ $value | humanizeDuration }} for {{ $labels.consumer_group }}"

      - alert: GantryConsumptionSlowerThanProduction
        expr: >
          max by (cluster, consumer_group, topic)
          (deriv(rocketmq_consumer_lag_messages[10m]) > 0 and rocketmq_consumer_lag_messages > 1000)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.consumer_group }} in {{ $labels.topic }} keeps growing"

      - alert: GantrySendsSlow
        expr: histogram_quantile(0.99, sum by (cluster, instance, le) (rate(rocketmq_rpc_latency_bucket[5m]))) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One send in a hundred takes over 100 ms on {{ $labels.instance }}"

      - alert: GantrySendsFailing
        expr: >
          sum by (cluster) (rate(gantry_send_errors_total[5m]))
          / (sum by (cluster) (rate(gantry_send_errors_total[5m])) + sum by (cluster) (rate(rocketmq_rpc_latency_count[5m])))
          > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of sends are refused"

      - alert: GantryTrafficJump
        expr: cluster:messages_in:rate5m > 100 and cluster:messages_in:rate5m > 3 * avg_over_time(cluster:messages_in:rate5m[1h] offset 15m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sends are over three times those of the hour before"

      - alert: GantryTrafficDrop
        expr: avg_over_time(cluster:messages_in:rate5m[1h] offset 15m) > 100 and avg_over_time(cluster:messages_in:rate5m[1h] offset 15m) > 3 * cluster:messages_in:rate5m
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sends are under a third of those of the hour before"

      - alert: GantryDiskFilling
        expr: >
          max by (cluster) (
            rocketmq_storage_size / gantry_storage_budget_bytes > 0.85
            or gantry_disk_free_bytes < 0.1 * rocketmq_storage_size
            or predict_linear(rocketmq_storage_size[6h], 86400) > gantry_storage_budget_bytes
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The store is nearly full, or will be within a day"

      - alert: GantryDiskFull
        expr: max by (cluster) (gantry_storage_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store is full, and sends are refused"

      - alert: GantryDeadLetters
        expr: max by (cluster, consumer_group) (gantry_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} has {{ $value }} dead letters waiting"

      - alert: GantryRebalancesFrequent
        expr: max by (cluster, consumer_group) (increase(gantry_rebalances_total[10m])) > 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The members of {{ $labels.consumer_group }} keep changing"

      - alert: GantryReplicaBehind
        expr: min by (cluster, node) (gantry_replica_in_sync or gantry_node_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is down or behind"

      - alert: GantryShardsUnavailable
        expr: min by (cluster) (gantry_shards_unavailable) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} shards have no leader"
