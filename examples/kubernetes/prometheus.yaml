# Merge this into your Prometheus's configuration. The scaler, the alerts and the dashboard go by these job names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: onmessage-serve
    authorization: {credentials_file: /etc/prometheus/onmessage/token}
    dns_sd_configs:
      - {names: [onmessage-serve-pods.jobs.svc.cluster.local], type: A, port: 8162}

  - job_name: onmessage-worker
    dns_sd_configs:
      - {names: [onmessage-worker-pods.jobs.svc.cluster.local], type: A, port: 8080}
