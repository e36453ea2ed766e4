# An agent with the recorder as a native sidecar, which starts before it and stops after it (Kubernetes 1.29 or later).
# docs/platform/deploying.md makes the two Secrets.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: recorderd-records
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: recorderd-admission
data:
  admission.json: |
    {"purpose": "Read the project's files.", "tools": ["Read"], "paths": ["**"], "hosts": []}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: recorded-agent
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false  # with a token, the agent might ask the API for the keys
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60  # for both: 35 s for the agent, and the rest for the recorder
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: recorder
          image: recorderd:latest
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args: [serve, --close-on-exit, --drain, /var/lib/hook, --keys, /etc/recorderd/keys]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: HIVE_RECORDER_DIR, value: "/var/lib/recorderd/$(POD_NAME)"}
            - {name: HIVE_RECORDER_CONTROL, value: /run/recorderd-control/control.sock}
            - {name: HIVE_ADMISSION, value: /etc/recorderd/policy/admission.json}
            - {name: HIVE_WITNESS_URL, value: "http://recorderd-witness:8787/v1/witness"}
            - {name: HIVE_TSA_URL, value: "http://timestamp.digicert.com"}
          volumeMounts:
            - {name: socket, mountPath: /run/recorderd}
            - {name: control, mountPath: /run/recorderd-control}
            - {name: records, mountPath: /var/lib/recorderd}
            - {name: hook, mountPath: /var/lib/hook, readOnly: true}  # the spool, which goes with the pod
            - {name: keys, mountPath: /etc/recorderd/keys, readOnly: true}
            - {name: admission, mountPath: /etc/recorderd/policy, readOnly: true}
          startupProbe:  # the agent starts once this passes
            exec: {command: [recorderd, health]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 60
          readinessProbe:
            exec: {command: [recorderd, health]}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: agent
          image: recorderd-agent:latest
          imagePullPolicy: IfNotPresent
          # The recorder is told to stop only once the agent has, and gets no time of its own. So this passes
          # SIGTERM on, and kills an agent that is still there 35 s later. The 0 means no limit before that.
          command: [timeout, --foreground, --kill-after=35, "0"]
          args: [sample-agent]
          env:
            - {name: HIVE_RECORDER_SOCKET, value: /run/recorderd/recorderd.sock}
            - {name: HIVE_HOOK_DIR, value: /var/lib/hook}
          volumeMounts:
            - {name: socket, mountPath: /run/recorderd, readOnly: true}  # or it could replace the socket
            - {name: hook, mountPath: /var/lib/hook}
            # From a Secret, so that values can still be revealed when the pod is gone.
            - {name: fingerprint, mountPath: /var/lib/hook/fingerprint.key, subPath: fingerprint.key, readOnly: true}
          securityContext:
            runAsUser: 10002
            runAsGroup: 10002
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: control, emptyDir: {}}
        - {name: hook, emptyDir: {}}
        - {name: records, persistentVolumeClaim: {claimName: recorderd-records}}
        - {name: keys, secret: {secretName: recorderd-keys, defaultMode: 0440}}
        - {name: fingerprint, secret: {secretName: recorderd-fingerprint, defaultMode: 0440}}
        - {name: admission, configMap: {name: recorderd-admission}}
