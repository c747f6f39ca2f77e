# promtool test rules alerts_test.yaml.
rule_files: [alerts.yaml]

tests:
  - name: serve goes away
    interval: 1m
    input_series:
      - series: 'onmessage_store_up{job="onmessage-serve"}'
        values: 1x4 stale
    alert_rule_test:
      - {alertname: OnmessageNotScraped, eval_time: 7m, exp_alerts: []}
      - alertname: OnmessageNotScraped
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: onmessage-serve}
            exp_annotations: {summary: "No onmessage serve answers. Check its pods and the token."}
      - {alertname: OnmessageStoreUnreachable, eval_time: 8m, exp_alerts: []}

  - name: one serve loses the store, and later both
    interval: 1m
    input_series:
      - series: 'onmessage_store_up{job="onmessage-serve", instance="a"}'
        values: 0x10
      - series: 'onmessage_store_up{job="onmessage-serve", instance="b"}'
        values: 1x4 0x5
    alert_rule_test:
      - {alertname: OnmessageStoreUnreachable, eval_time: 6m, exp_alerts: []}
      - alertname: OnmessageStoreUnreachable
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The store cannot be read. Run onmessage doctor."}
      - {alertname: OnmessageNotScraped, eval_time: 7m, exp_alerts: []}

  - name: one queue scales from zero, and two serves see a subscription that does not
    interval: 1m
    input_series:
      - series: 'onmessage_queue_trouble{job="onmessage-serve", messaging_destination_name="jobs", kind="no_worker", level="problem"}'
        values: 1x2 stale
      - series: 'onmessage_queue_trouble{job="onmessage-serve", instance="a", messaging_destination_template="orders.*", messaging_destination_subscription_name="audit", kind="no_worker", level="problem"}'
        values: 1x20
      - series: 'onmessage_queue_trouble{job="onmessage-serve", instance="b", messaging_destination_template="orders.*", messaging_destination_subscription_name="audit", kind="no_worker", level="problem"}'
        values: 1x20
    alert_rule_test:
      - {alertname: OnmessageQueueStalled, eval_time: 4m, exp_alerts: []}
      - alertname: OnmessageQueueStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, kind: no_worker, messaging_destination_template: orders.*, messaging_destination_subscription_name: audit}
            exp_annotations: {summary: "orders.*/audit has stalled: no_worker. Run onmessage list for advice."}
      - {alertname: OnmessageQueueNeedsAttention, eval_time: 20m, exp_alerts: []}

  - name: dead letters stay until someone drops them
    interval: 1m
    input_series:
      - series: 'onmessage_queue_trouble{job="onmessage-serve", messaging_destination_name="jobs", kind="dead_letters", level="warning"}'
        values: 1x19 stale
    alert_rule_test:
      - {alertname: OnmessageQueueNeedsAttention, eval_time: 14m, exp_alerts: []}
      - alertname: OnmessageQueueNeedsAttention
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, kind: dead_letters, messaging_destination_name: jobs}
            exp_annotations: {summary: "jobs needs attention: dead_letters. Run onmessage list for advice."}
      - {alertname: OnmessageQueueNeedsAttention, eval_time: 20m, exp_alerts: []}
      - {alertname: OnmessageQueueStalled, eval_time: 15m, exp_alerts: []}

  - name: a backlog grows old, beside a queue whose age is high for only two minutes
    interval: 1m
    input_series:
      - series: 'onmessage_queue_oldest_age_seconds{job="onmessage-serve", messaging_destination_name="jobs"}'
        values: 0+60x30
      - series: 'onmessage_queue_oldest_age_seconds{job="onmessage-serve", messaging_destination_name="reminders"}'
        values: 0x19 86400 86460 0x10
    alert_rule_test:
      - {alertname: OnmessageMessagesWaitTooLong, eval_time: 20m, exp_alerts: []}
      - alertname: OnmessageMessagesWaitTooLong
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, messaging_destination_name: jobs}
            exp_annotations: {summary: "jobs has a message that is 21m 0s old. Run onmessage workers."}

  - name: nobody sends a tick
    interval: 1m
    input_series:
      - series: 'onmessage_schedule_next_tick_seconds{job="onmessage-serve", messaging_destination_name="jobs"}'
        values: 60-60x10
    alert_rule_test:
      - {alertname: OnmessageScheduleLate, eval_time: 6m, exp_alerts: []}
      - alertname: OnmessageScheduleLate
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, messaging_destination_name: jobs}
            exp_annotations: {summary: "A schedule to jobs is late. Run onmessage schedules."}

  - name: one call in four fails on one queue, and one in twenty on another
    interval: 1m
    input_series:
      - series: 'messaging_process_duration_seconds_count{job="onmessage-worker", messaging_destination_name="jobs"}'
        values: 0+30x20
      - series: 'messaging_process_duration_seconds_count{job="onmessage-worker", messaging_destination_name="jobs", error_type="timeout"}'
        values: 0+10x20
      - series: 'messaging_process_duration_seconds_count{job="onmessage-worker", messaging_destination_name="mail"}'
        values: 0+19x20
      - series: 'messaging_process_duration_seconds_count{job="onmessage-worker", messaging_destination_name="mail", error_type="timeout"}'
        values: 0+1x20
    alert_rule_test:
      - {alertname: OnmessageHandlersOftenFail, eval_time: 10m, exp_alerts: []}
      - alertname: OnmessageHandlersOftenFail
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, messaging_destination_name: jobs}
            exp_annotations: {summary: "jobs fails 25% of its calls. Read the workers' logs."}
