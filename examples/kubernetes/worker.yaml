apiVersion: apps/v1
kind: Deployment
metadata:
  name: jobs-worker
spec:
  # No replicas here: the scaler owns that number, and applying this again would reset it.
  selector:
    matchLabels: {app.kubernetes.io/name: jobs-worker}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jobs-worker
        app.kubernetes.io/component: onmessage-worker
    spec:
      # At least 2 s more than ONMESSAGE_SHUTDOWN_TIMEOUT. Scaling down may stop any pod, so make both
      # longer than your slowest handler, or its message starts again elsewhere.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: onmessage-example:1
          command: [worker]
          env:
            - name: ONMESSAGE_URL
              valueFrom: {secretKeyRef: {name: onmessage, key: url}}
            - {name: ONMESSAGE_HTTP_ADDR, value: ":8080"}
            - {name: ONMESSAGE_SHUTDOWN_TIMEOUT, value: 25s}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Prometheus finds each pod under this name, also one that is not ready because the store is away.
apiVersion: v1
kind: Service
metadata:
  name: onmessage-worker-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: onmessage-worker}
  ports:
    - {name: http, port: 8080}
