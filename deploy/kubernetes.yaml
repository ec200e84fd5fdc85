# Two servers and two workers for the app `shop`. You provide MySQL, RabbitMQ, Redis, the image and
# the Secret `taskbell`. See docs/guides/kubernetes.md.

apiVersion: v1
kind: ConfigMap
metadata:
  name: taskbell
data:
  server.toml: |
    listen = "0.0.0.0:8420"
    broker_url_file = "/run/taskbell/broker-url"
    lock_url_file = "/run/taskbell/lock-url"
    cookie_secret_file = "/run/taskbell/cookie-secret"

    [apps.shop]
    database_url_file = "/run/taskbell/shop-database-url"
    column_time_zone = "UTC"

    [users.admin]
    password_hash_file = "/run/taskbell/admin-password-hash"
    role = "admin"
  worker.toml: |
    broker_url_file = "/run/taskbell/broker-url"
    lock_url_file = "/run/taskbell/lock-url"
    # Keep it 15 seconds below terminationGracePeriodSeconds.
    shutdown_grace = "30s"
    # Keep it below the container's memory limit, with room for the worker itself.
    memory_capacity = "768MiB"

    [apps.shop]
    database_url_file = "/run/taskbell/shop-database-url"
    column_time_zone = "UTC"

    [handlers.report]
    command = ["sh", "-c", 'echo "$1"', "sh"]
    folder = "/tmp"
    clean_env = true
    memory = "256MiB"
    cpu_time = "1m"
    timeout = "10m"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: taskbell-migrate
spec:
  # A Job is immutable, so it is deleted when it finishes and the next `kubectl apply` can create it
  # again.
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: migrate
          image: taskbell:0.2.0
          args: [migrate, --config, /etc/taskbell/server.toml]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: configuration, mountPath: /etc/taskbell, readOnly: true }
            - { name: secrets, mountPath: /run/taskbell, readOnly: true }
      volumes:
        - name: configuration
          configMap: { name: taskbell }
        - name: secrets
          secret: { secretName: taskbell, defaultMode: 0440 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taskbell-server
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: taskbell, app.kubernetes.io/component: server }
  template:
    metadata:
      labels: { app.kubernetes.io/name: taskbell, app.kubernetes.io/component: server }
    spec:
      terminationGracePeriodSeconds: 20
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: taskbell, app.kubernetes.io/component: server }
      containers:
        - name: server
          image: taskbell:0.2.0
          args: [server, --config, /etc/taskbell/server.toml]
          ports:
            - { name: http, containerPort: 8420 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 30
          # Not /readyz, because a restart does not fix an unreachable database.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # A server stops at once, so wait until the Service has stopped sending it requests.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Mount whole folders, because a subPath mount never sees an edit.
          volumeMounts:
            - { name: configuration, mountPath: /etc/taskbell, readOnly: true }
            - { name: secrets, mountPath: /run/taskbell, readOnly: true }
      volumes:
        - name: configuration
          configMap: { name: taskbell }
        - name: secrets
          secret: { secretName: taskbell, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata:
  name: taskbell
spec:
  selector: { app.kubernetes.io/name: taskbell, app.kubernetes.io/component: server }
  ports:
    - { name: http, port: 8420, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: taskbell-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: taskbell, app.kubernetes.io/component: server }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taskbell-worker
spec:
  replicas: 2
  # A worker that its app rejects exits just after its first probe succeeds, and must not count as
  # ready.
  minReadySeconds: 10
  selector:
    matchLabels: { app.kubernetes.io/name: taskbell, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: taskbell, app.kubernetes.io/component: worker }
    spec:
      # Covers shutdown_grace, plus time to cancel the remaining runs and return them to the queue.
      terminationGracePeriodSeconds: 45
      # Gives the pod an init process that reaps the orphans of commands.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: taskbell:0.2.0
          args:
            - worker
            - --config
            - /etc/taskbell/worker.toml
            - --app
            - shop
            - --metrics-listen
            - 0.0.0.0:8421
          ports:
            - { name: metrics, containerPort: 8421 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: configuration, mountPath: /etc/taskbell, readOnly: true }
            - { name: secrets, mountPath: /run/taskbell, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: configuration
          configMap: { name: taskbell }
        - name: secrets
          secret:
            secretName: taskbell
            defaultMode: 0440
            # Commands can read these, so the console's secrets are left out.
            items:
              - { key: shop-database-url, path: shop-database-url }
              - { key: broker-url, path: broker-url }
              - { key: lock-url, path: lock-url }
        - name: scratch
          emptyDir: { sizeLimit: 1Gi }
