{{- $paths := .Values.paths }}
{{- range $name, $pool := .Values.pools }}
{{- if eq (include "berth.daemonOf" $pool) "berth-agent" }}
{{- $needs := include "berth.needs" $pool | splitList " " }}
{{- $capabilities := has "isolation" $needs | ternary (list "DAC_OVERRIDE" "SYS_ADMIN") list }}
---
{{ include "berth.daemonSet" (list $ "berth-agent" $name) }}
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 120 # to give each container all CPUs again when the node leaves the pool
      containers:
      - name: agent
        {{- include "berth.daemonContainer" (list $ $capabilities) | nindent 8 }}
        - --pod={{ $.Release.Namespace }}/$(POD_NAME)
        - --host-root=/host
        - --pool-config=/etc/berth/pool.json
        - {{ include "berth.arg" (print "--nri-socket=/run/nri/" (base $paths.nriSocket)) }}
        - {{ include "berth.arg" (print "--runtime-socket=/run/runtime/" (base $paths.runtimeSocket)) }}
        - {{ include "berth.arg" (print "--kubelet-certificate=/run/pki/" (base $paths.kubeletCertificate)) }}
        volumeMounts:
        - {name: pool, mountPath: /etc/berth, readOnly: true}
        - {name: nri, mountPath: /run/nri, readOnly: true}
        - {name: runtime, mountPath: /run/runtime, readOnly: true}
        - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: pki, mountPath: /run/pki, readOnly: true}
        - {name: cgroups, mountPath: /sys/fs/cgroup}
        - {name: systemd, mountPath: /run/systemd, readOnly: true}
        - {name: cpus, mountPath: /host/sys/devices/system/cpu, readOnly: {{ not (has "wakeLatency" $needs) }}}
        {{- if has "interrupts" $needs }}
        - {name: interrupts, mountPath: /host/proc/irq}
        # irqbalance's own folder is removed at each of its restarts.
        - {name: run, mountPath: /host/run, readOnly: true, mountPropagation: HostToContainer}
        {{- end }}
        - {name: state, mountPath: /var/lib/berth}
        - {name: socket, mountPath: /run/berth}
      # If the runtime's folders are missing, the agent starts all the same, and says in an Event what to change.
      volumes:
      - {name: pool, configMap: {name: berth-pool-{{ $name }}}}
      {{- include "berth.hostFolder" (list "nri" (dir $paths.nriSocket) "DirectoryOrCreate") | nindent 6 }}
      {{- include "berth.hostFolder" (list "runtime" (dir $paths.runtimeSocket) "DirectoryOrCreate") | nindent 6 }}
      {{- include "berth.podResourcesVolume" $ | nindent 6 }}
      {{- include "berth.hostFolder" (list "pki" (dir $paths.kubeletCertificate) "DirectoryOrCreate") | nindent 6 }}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: systemd, hostPath: {path: /run/systemd, type: DirectoryOrCreate}}
      - {name: cpus, hostPath: {path: /sys/devices/system/cpu, type: Directory}}
      {{- if has "interrupts" $needs }}
      - {name: interrupts, hostPath: {path: /proc/irq, type: Directory}}
      - {name: run, hostPath: {path: /run, type: Directory}}
      {{- end }}
      - {name: state, hostPath: {path: /var/lib/berth, type: DirectoryOrCreate}}
      - {name: socket, hostPath: {path: /run/berth, type: DirectoryOrCreate}}
{{- end }}
{{- end }}
