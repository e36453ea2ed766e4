# Replicas of one witness, on a PostgreSQL that you provide. docs/platform/deploying.md makes the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recorderd-witness
spec:
  replicas: 2
  selector:
    matchLabels: {app: recorderd-witness}
  template:
    metadata:
      labels: {app: recorderd-witness}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: recorderd-witness}
      containers:
        - name: witness
          image: recorderd:latest
          imagePullPolicy: IfNotPresent
          args: [witness, serve, --listen, "0.0.0.0:8787", --seed-file, /etc/witness/witness.seed]
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: recorderd-witness, key: database-url}
          ports:
            - {name: http, containerPort: 8787}
          volumeMounts:
            - {name: secret, mountPath: /etc/witness, readOnly: true}
            - {name: state, mountPath: /var/lib/witness}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:  # not /health: a restart does not mend the database
            httpGet: {path: /v1/witness/key, port: http}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - {name: secret, secret: {secretName: recorderd-witness, defaultMode: 0440}}
        - {name: state, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: recorderd-witness
spec:
  selector: {app: recorderd-witness}
  ports:
    - {name: http, port: 8787, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: recorderd-witness
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: recorderd-witness}
