# Two gateways before a changing set of vLLM pods. docs/install.md says what to change first.

apiVersion: v1
kind: ConfigMap
metadata:
  name: keln
data:
  keln.toml: |
    listen = "0.0.0.0:8080"
    admin_listen = "0.0.0.0:8081"
    database_url_env = "DATABASE_URL"
    journal_dir = "/var/lib/keln/journals"
    cache_dir = "/var/lib/keln/cache"
    log_format = "json"

    [[models]]
    id = "qwen/qwen3-32b"
    context_length = 131072
    price = { input = "0.30", cached = "0.03", output = "1.20" }
    queue_seconds = 600 # longer than a replica takes to start

    [[models.routes]]
    name = "vllm"
    url = "http://qwen3.default.svc.cluster.local.:8000/v1"
    discover = "dns"
    model = "Qwen/Qwen3-32B"
---
# A headless service has an address for each ready pod. Give your engine's pods this label.
apiVersion: v1
kind: Service
metadata:
  name: qwen3
spec:
  clusterIP: None
  selector:
    app: qwen3
  ports:
    - name: http
      port: 8000
---
apiVersion: v1
kind: Service
metadata:
  name: keln
spec:
  selector:
    app: keln
  ports:
    - name: http
      port: 80
      targetPort: public
---
# A StatefulSet gives each gateway a volume, so that its journal of charges outlives its pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keln
spec:
  replicas: 2
  serviceName: keln
  selector:
    matchLabels:
      app: keln
  template:
    metadata:
      labels:
        app: keln
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      # Longer than drain_seconds, so that every charge is written.
      terminationGracePeriodSeconds: 330
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
      containers:
        - name: keln
          image: registry.example.com/keln:latest
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: keln
                  key: database-url
          ports:
            - name: public
              containerPort: 8080
            - name: admin
              containerPort: 8081
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            failureThreshold: 2
          # keln runs a shard for each core of its limit.
          resources:
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/keln, readOnly: true }
            - { name: state, mountPath: /var/lib/keln }
      volumes:
        - name: config
          configMap:
            name: keln
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
