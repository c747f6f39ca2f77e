groups:
  - name: onmessage
    rules:
      # The alerts on queues are blind while either of the first two fires.
      - alert: OnmessageNotScraped
        expr: absent(onmessage_store_up{job="onmessage-serve"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            No onmessage serve answers. Check its pods and the token.

      - alert: OnmessageStoreUnreachable
        expr: max(onmessage_store_up{job="onmessage-serve"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            The store cannot be read. Run onmessage doctor.

      # The wait leaves time to scale from zero.
      - alert: OnmessageQueueStalled
        expr: |
          max by (messaging_destination_name, messaging_destination_template, messaging_destination_subscription_name, kind)
            (onmessage_queue_trouble{job="onmessage-serve", level="problem"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.messaging_destination_name }}{{ $labels.messaging_destination_template }}{{ with $labels.messaging_destination_subscription_name }}/{{ . }}{{ end }}
            has stalled: {{ $labels.kind }}. Run onmessage list for advice.

      # Dead letters, a full queue, a stuck key or a forgotten pause.
      - alert: OnmessageQueueNeedsAttention
        expr: |
          max by (messaging_destination_name, messaging_destination_template, messaging_destination_subscription_name, kind)
            (onmessage_queue_trouble{job="onmessage-serve", level="warning"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.messaging_destination_name }}{{ $labels.messaging_destination_template }}{{ with $labels.messaging_destination_subscription_name }}/{{ . }}{{ end }}
            needs attention: {{ $labels.kind }}. Run onmessage list for advice.

      # Put in what your users can wait.
      - alert: OnmessageMessagesWaitTooLong
        expr: |
          max by (messaging_destination_name, messaging_destination_template, messaging_destination_subscription_name)
            (onmessage_queue_oldest_age_seconds{job="onmessage-serve"}) > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.messaging_destination_name }}{{ $labels.messaging_destination_template }}{{ with $labels.messaging_destination_subscription_name }}/{{ . }}{{ end }}
            has a message that is {{ $value | humanizeDuration }} old. Run onmessage workers.

      - alert: OnmessageScheduleLate
        expr: |
          min by (messaging_destination_name) (onmessage_schedule_next_tick_seconds{job="onmessage-serve"}) < -300
        labels: {severity: warning}
        annotations:
          summary: >-
            A schedule to {{ $labels.messaging_destination_name }} is late. Run onmessage schedules.

      - alert: OnmessageHandlersOftenFail
        expr: |
          sum by (messaging_destination_name, messaging_destination_template, messaging_destination_subscription_name)
            (rate(messaging_process_duration_seconds_count{job="onmessage-worker", error_type!=""}[5m]))
          /
          sum by (messaging_destination_name, messaging_destination_template, messaging_destination_subscription_name)
            (rate(messaging_process_duration_seconds_count{job="onmessage-worker"}[5m]))
          > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.messaging_destination_name }}{{ $labels.messaging_destination_template }}{{ with $labels.messaging_destination_subscription_name }}/{{ . }}{{ end }}
            fails {{ $value | humanizePercentage }} of its calls. Read the workers' logs.
