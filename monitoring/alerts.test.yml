# promtool test rules alerts.test.yml
# Each alert is quiet while all is well, and fires once it is not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'rocketmq_consumer_lag_messages{cluster="c", consumer_group="billing", topic="orders", instance="a"}'
        values: 200000x5 50x10 200000x20
      - series: 'rocketmq_consumer_lag_messages{cluster="c", consumer_group="billing", topic="orders", instance="b"}'
        values: 200000x5 50x10 200000x20
    alert_rule_test:
      - {alertname: GantryBacklog, eval_time: 12m}
      - alertname: GantryBacklog
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: c, consumer_group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "billing is 200000 messages behind in orders"}

  - interval: 1m
    input_series:
      - series: 'rocketmq_consumer_lag_latency{cluster="c", consumer_group="billing", topic="orders"}'
        values: 200000x10 600000x10
    alert_rule_test:
      - {alertname: GantryDelay, eval_time: 10m}
      - alertname: GantryDelay
        eval_time: 20m
        exp_alerts:
          - exp_labels: {cluster: c, consumer_group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "A message of orders has waited 10m 0s for billing"}

  - interval: 1m
    input_series:
      - series: 'rocketmq_consumer_lag_messages{cluster="c", consumer_group="billing", topic="orders"}'
        values: 9000-100x40 5000+100x40
    alert_rule_test:
      - {alertname: GantryConsumptionSlowerThanProduction, eval_time: 40m}
      - alertname: GantryConsumptionSlowerThanProduction
        eval_time: 75m
        exp_alerts:
          - exp_labels: {cluster: c, consumer_group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "The lag of billing in orders keeps growing"}

  - interval: 1m
    input_series:
      - series: 'rocketmq_rpc_latency_bucket{cluster="c", instance="a", le="100"}'
        values: 0+1000x15 15950+950x15
      - series: 'rocketmq_rpc_latency_bucket{cluster="c", instance="a", le="250"}'
        values: 0+1000x31
      - series: 'rocketmq_rpc_latency_bucket{cluster="c", instance="a", le="+Inf"}'
        values: 0+1000x31
    alert_rule_test:
      - {alertname: GantrySendsSlow, eval_time: 15m}
      - alertname: GantrySendsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: c, instance: a, severity: warning}
            exp_annotations: {summary: "One send in a hundred takes over 100 ms on a"}

  - interval: 1m
    input_series:
      - series: 'rocketmq_rpc_latency_count{cluster="c"}'
        values: 0+900x30
      - series: 'gantry_send_errors_total{cluster="c"}'
        values: 0+1x14 114+100x15
    alert_rule_test:
      - {alertname: GantrySendsFailing, eval_time: 14m}
      - alertname: GantrySendsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: c, severity: critical}
            exp_annotations: {summary: "10% of sends are refused"}

  - interval: 1m
    input_series:
      - series: 'gantry_messages_in_total{cluster="c", shard="0"}'
        values: 0+60000x90 5700000+300000x20
    alert_rule_test:
      - {alertname: GantryTrafficJump, eval_time: 20m}
      - {alertname: GantryTrafficJump, eval_time: 90m}
      - alertname: GantryTrafficJump
        eval_time: 102m
        exp_alerts:
          - exp_labels: {cluster: c, severity: warning}
            exp_annotations: {summary: "Sends are over three times those of the hour before"}

  - interval: 1m
    input_series:
      - series: 'gantry_messages_in_total{cluster="c", shard="0"}'
        values: 0+60000x90 5400000x20
    alert_rule_test:
      - {alertname: GantryTrafficDrop, eval_time: 90m}
      - alertname: GantryTrafficDrop
        eval_time: 102m
        exp_alerts:
          - exp_labels: {cluster: c, severity: warning}
            exp_annotations: {summary: "Sends are under a third of those of the hour before"}

  - interval: 1m
    input_series:
      - series: 'rocketmq_storage_size{cluster="c"}'
        values: 5000x60 5010+10x200
      - series: 'gantry_storage_budget_bytes{cluster="c"}'
        values: 10000x260
      - series: 'gantry_disk_free_bytes{cluster="c"}'
        values: 9000x260
    alert_rule_test:
      - {alertname: GantryDiskFilling, eval_time: 60m}
      - alertname: GantryDiskFilling
        eval_time: 200m
        exp_alerts:
          - exp_labels: {cluster: c, severity: warning}
            exp_annotations: {summary: "The store is nearly full, or will be within a day"}

  - interval: 1m
    input_series:
      - series: 'rocketmq_storage_size{cluster="c"}'
        values: 5000x90
      - series: 'gantry_storage_budget_bytes{cluster="c"}'
        values: 10000x90
      - series: 'gantry_disk_free_bytes{cluster="c"}'
        values: 9000x40 100x49
    alert_rule_test:
      - {alertname: GantryDiskFilling, eval_time: 40m}
      - alertname: GantryDiskFilling
        eval_time: 80m
        exp_alerts:
          - exp_labels: {cluster: c, severity: warning}
            exp_annotations: {summary: "The store is nearly full, or will be within a day"}

  - interval: 1m
    input_series:
      - series: 'gantry_storage_full{cluster="c"}'
        values: 0x5 1x5
    alert_rule_test:
      - {alertname: GantryDiskFull, eval_time: 5m}
      - alertname: GantryDiskFull
        eval_time: 8m
        exp_alerts:
          - exp_labels: {cluster: c, severity: critical}
            exp_annotations: {summary: "The store is full, and sends are refused"}

  - interval: 1m
    input_series:
      - series: 'gantry_dead_letters{cluster="c", consumer_group="billing"}'
        values: 0x10 3x10 0x10
    alert_rule_test:
      - {alertname: GantryDeadLetters, eval_time: 10m}
      - {alertname: GantryDeadLetters, eval_time: 25m}
      - alertname: GantryDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {cluster: c, consumer_group: billing, severity: warning}
            exp_annotations: {summary: "billing has 3 dead letters waiting"}

  - interval: 1m
    input_series:
      - series: 'gantry_rebalances_total{cluster="c", consumer_group="billing"}'
        values: 0+10x4 40x30 45+5x30
    alert_rule_test:
      - {alertname: GantryRebalancesFrequent, eval_time: 8m}
      - {alertname: GantryRebalancesFrequent, eval_time: 20m}
      - alertname: GantryRebalancesFrequent
        eval_time: 65m
        exp_alerts:
          - exp_labels: {cluster: c, consumer_group: billing, severity: warning}
            exp_annotations: {summary: "The members of billing keep changing"}

  - interval: 1m
    input_series:
      - series: 'gantry_replica_in_sync{cluster="c", node="n3", shard="1"}'
        values: 1x5 0 1x5 0x10
      - series: 'gantry_node_up{cluster="c", node="n3"}'
        values: 1x23
    alert_rule_test:
      - {alertname: GantryReplicaBehind, eval_time: 12m}
      - alertname: GantryReplicaBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {cluster: c, node: n3, severity: warning}
            exp_annotations: {summary: "n3 is down or behind"}

  - interval: 1m
    input_series:
      - series: 'gantry_shards_unavailable{cluster="c", instance="a"}'
        values: 4x10
      - series: 'gantry_shards_unavailable{cluster="c", instance="b"}'
        values: 0x5 4x4
    alert_rule_test:
      - {alertname: GantryShardsUnavailable, eval_time: 5m}
      - alertname: GantryShardsUnavailable
        eval_time: 9m
        exp_alerts:
          - exp_labels: {cluster: c, severity: critical}
            exp_annotations: {summary: "4 shards have no leader"}
