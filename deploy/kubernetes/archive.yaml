# Moves the complete records of each pod on the sidecar's claim into an archive. docs/platform/fleet.md makes the Secret.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: recorderd-archive
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 21600  # the next run goes on where this one was stopped
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: archive
              image: recorderd:latest
              imagePullPolicy: IfNotPresent
              command: [sh, -c]
              args:  # one pod's trouble holds up no other's records
                - |
                  failed=0
                  for pod in /var/lib/recorderd/*; do
                    [ -d "$pod/records" ] && [ -n "$(ls "$pod/records")" ] || continue
                    echo "$pod"
                    recorderd archive "$pod" || failed=1
                  done
                  exit $failed
              env:
                - {name: HIVE_ARCHIVE_REMOVE, value: "1"}
              envFrom:
                - secretRef: {name: recorderd-archive}  # HIVE_ARCHIVE, and the store's settings
              volumeMounts:
                - {name: records, mountPath: /var/lib/recorderd}
                - {name: scratch, mountPath: /tmp}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 512Mi}
              securityContext:
                runAsUser: 10001
                runAsGroup: 10001
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          volumes:
            - {name: records, persistentVolumeClaim: {claimName: recorderd-records}}
            - {name: scratch, emptyDir: {}}
