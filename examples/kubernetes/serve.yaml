# This never scales to zero: it is what reports a queue that has no worker.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: onmessage-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: onmessage-serve}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: onmessage-serve
        app.kubernetes.io/component: onmessage-serve
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: onmessage-example:1
          command: [onmessage, serve, --addr, ":8162"]
          env:
            - name: ONMESSAGE_URL
              valueFrom: {secretKeyRef: {name: onmessage, key: url}}
            - name: ONMESSAGE_API_TOKEN
              valueFrom: {secretKeyRef: {name: onmessage, key: token}}
          ports:
            - {name: http, containerPort: 8162}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: onmessage-serve
spec:
  selector: {app.kubernetes.io/name: onmessage-serve}
  ports:
    - {name: http, port: 8162, targetPort: http}
---
# Prometheus finds each pod under this name, also one that is not ready because the store is away.
apiVersion: v1
kind: Service
metadata:
  name: onmessage-serve-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: onmessage-serve}
  ports:
    - {name: http, port: 8162}
