{{- range $name, $pool := .Values.pools }}
{{- if eq (include "berth.daemonOf" $pool) "berth-publisher" }}
---
{{ include "berth.daemonSet" (list $ "berth-publisher" $name) }}
      priorityClassName: system-node-critical
      containers:
      - name: publisher
        {{- include "berth.daemonContainer" (list $ list) | nindent 8 }}
        - --pod={{ $.Release.Namespace }}/$(POD_NAME)
        - --pool-config=/etc/berth/pool.json
        - --deliver-to=/var/lib/kubelet/berth-pool/pool.json
        volumeMounts:
        - {name: pool, mountPath: /etc/berth, readOnly: true}
        - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
        - {name: delivered, mountPath: /var/lib/kubelet/berth-pool}
      volumes:
      - {name: pool, configMap: {name: berth-pool-{{ $name }}}}
      {{- include "berth.podResourcesVolume" $ | nindent 6 }}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      {{- include "berth.hostFolder" (list "delivered" (print $.Values.paths.kubeletRoot "/berth-pool") "DirectoryOrCreate") | nindent 6 }}
{{- end }}
{{- end }}
