apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobs-worker
spec:
  scaleTargetRef: {name: jobs-worker}
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 10
  cooldownPeriod: 300
  # While the query has no answer, keep the workers that there are.
  fallback: {failureThreshold: 3, replicas: 1, behavior: currentReplicasIfHigher}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # One pod for this many messages: the binding's Concurrency.
        threshold: "16"
        # KEDA would otherwise take a store that is away for an empty queue.
        ignoreNullValues: "false"
        query: |
          # What runs. This term has no default, so there is no answer while the store cannot be read.
          max(onmessage_queue_depth{job="onmessage-serve", messaging_destination_name="jobs", messaging_destination_subscription_name="", state="running"})
          # What waits, unless the queue is paused.
          + (max(
              onmessage_queue_depth{job="onmessage-serve", messaging_destination_name="jobs", messaging_destination_subscription_name="", state="waiting"}
              unless on (messaging_destination_name, messaging_destination_subscription_name) onmessage_queue_trouble{job="onmessage-serve", kind="paused"}
            ) or vector(0))
          # One more keeps a worker for retries and delayed messages, for a tick within two minutes, and for groups and outboxes.
          + (group(
              onmessage_queue_depth{job="onmessage-serve", messaging_destination_name="jobs", messaging_destination_subscription_name="", state="delayed"} > 0
              or onmessage_schedule_next_tick_seconds{job="onmessage-serve"} < 120
              or onmessage_upkeep_depth{job="onmessage-serve"} > 0
            ) or vector(0))
