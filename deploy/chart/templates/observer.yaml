{{- $paths := .Values.paths }}
{{ include "berth.daemonSet" (list . "berth-observer" "") }}
      priorityClassName: berth
      {{- with .Values.pools }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: berth/pool, operator: NotIn, values: {{ keys . | sortAlpha | toJson }}}
      {{- end }}
      initContainers:
      # The kubelet keeps its private keys beside its certificate, so the observer gets only a copy of the certificate.
      - name: certificate
        {{- include "berth.image" (list . "berth-agent") | nindent 8 }}
        {{- include "berth.daemonSecurity" (list . list) | nindent 8 }}
        resources:
          {{- toYaml .Values.daemon.resources | nindent 10 }}
        args:
        - {{ include "berth.arg" (print "--kubelet-certificate=/run/pki/" (base $paths.kubeletCertificate)) }}
        - --copy-certificate-to=/run/certificate/kubelet.crt
        volumeMounts:
        - {name: pki, mountPath: /run/pki, readOnly: true}
        - {name: certificate, mountPath: /run/certificate}
      containers:
      - name: observer
        {{- include "berth.daemonContainer" (list . list) | nindent 8 }}
        - --observe
        - --kubelet-certificate=/run/certificate/kubelet.crt
        {{- if $paths.kubeletConfig }}
        - --config=/etc/berth/kubelet.yaml
        {{- end }}
        # The observer cannot reach these two. It only checks that the agent would find them.
        - {{ include "berth.arg" (print "--nri-socket=" $paths.nriSocket) }}
        - {{ include "berth.arg" (print "--runtime-socket=" $paths.runtimeSocket) }}
        volumeMounts:
        - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: certificate, mountPath: /run/certificate, readOnly: true}
        {{- if $paths.kubeletConfig }}
        - {name: kubelet-config, mountPath: /etc/berth/kubelet.yaml, readOnly: true}
        {{- end }}
        - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
        - {name: history, mountPath: /var/lib/berth/history}
        - {name: socket, mountPath: /run/berth}
      volumes:
      {{- include "berth.podResourcesVolume" . | nindent 6 }}
      {{- include "berth.hostFolder" (list "pki" (dir $paths.kubeletCertificate) "DirectoryOrCreate") | nindent 6 }}
      - {name: certificate, emptyDir: {}}
      {{- with $paths.kubeletConfig }}
      - {name: kubelet-config, hostPath: {path: {{ quote . }}, type: File}}
      {{- end }}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: history, hostPath: {path: /var/lib/berth/history, type: DirectoryOrCreate}}
      - {name: socket, hostPath: {path: /run/berth, type: DirectoryOrCreate}}
