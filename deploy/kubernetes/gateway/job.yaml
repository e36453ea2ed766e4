# The Job of ../sidecar.yaml with the gateway as a second sidecar. It uses that file's claim, ConfigMap and keys.
# The agent becomes a sandbox, whose model calls are recorded and journaled outside its reach.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: recorderd-journals
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: relayed-agent
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 100  # 35 s for the agent, and the rest for the gateway and then the recorder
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
          args: [serve, --close-on-exit, --keys, /etc/recorderd/keys, --control-group, "10001"]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: HIVE_RECORDER_DIR, value: "/var/lib/recorderd/$(POD_NAME)"}
            - {name: HIVE_RECORDER_SOCKET, value: /run/recorderd-control/recorderd.sock}
            - {name: HIVE_RECORDER_CONTROL, value: /run/recorderd-control/control.sock}
            - {name: HIVE_SANDBOX_DIR, value: /var/lib/sandboxes/own}
            - {name: HIVE_ADMISSION, value: /etc/recorderd/policy/admission.json}
            - {name: HIVE_WITNESS_URL, value: "http://recorderd-witness:8787/v1/witness"}
            - {name: HIVE_TSA_URL, value: "http://timestamp.digicert.com"}
          volumeMounts:
            - {name: control, mountPath: /run/recorderd-control}
            - {name: sandboxes, mountPath: /var/lib/sandboxes}
            - {name: records, mountPath: /var/lib/recorderd}
            - {name: keys, mountPath: /etc/recorderd/keys, readOnly: true}
            - {name: admission, mountPath: /etc/recorderd/policy, readOnly: true}
          startupProbe:
            exec: {command: [recorderd, health]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 60
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        - name: gateway
          image: recorderd:latest
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args: [gateway, serve]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: HIVE_GATEWAY_DIR, value: "/var/lib/gateway/$(POD_NAME)"}
            - {name: HIVE_GATEWAY_UPSTREAMS, value: anthropic openai gemini}
            - {name: HIVE_RECORDER_CONTROL, value: /run/recorderd-control/control.sock}
          volumeMounts:
            - {name: control, mountPath: /run/recorderd-control, readOnly: true}
            - {name: journals, mountPath: /var/lib/gateway}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 10003
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        - name: open
          image: recorderd:latest
          imagePullPolicy: IfNotPresent
          command: [sh, -c]
          args:
            - cd /var/lib/sandboxes && mkdir -p -m 711 own && recorderd sandbox open agent --root /work --journal >own/agent.env
          env:
            - {name: HIVE_RECORDER_CONTROL, value: /run/recorderd-control/control.sock}
          volumeMounts:
            - {name: control, mountPath: /run/recorderd-control, readOnly: true}
            - {name: sandboxes, mountPath: /var/lib/sandboxes}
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
          command: [sh, -c, 'set -a; . /var/lib/sandboxes/own/agent.env; exec timeout --foreground --kill-after=35 0 "$@"', sh]
          args: [sample-agent]
          volumeMounts:  # not the volume's top, in which it could replace the folder
            - {name: sandboxes, mountPath: /var/lib/sandboxes/own, subPath: own}
          securityContext:
            runAsUser: 10002
            runAsGroup: 10002
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - {name: control, emptyDir: {}}
        - {name: sandboxes, emptyDir: {}}
        - {name: records, persistentVolumeClaim: {claimName: recorderd-records}}
        - {name: journals, persistentVolumeClaim: {claimName: recorderd-journals}}
        - {name: keys, secret: {secretName: recorderd-keys, defaultMode: 0440}}
        - {name: admission, configMap: {name: recorderd-admission}}
