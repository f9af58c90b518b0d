{{- /*
What the observer, the agent and the publisher have in common.

All three have the same host port and the same requests. So when a node joins or leaves a pool, the scheduler starts the
next daemon only after the last one has ended, and the room that one frees is enough: no other pod is preempted.
*/}}

{{- /* berth.daemonSet takes (list $ DAEMON POOL), and ends inside the pod's spec. POOL is empty for the observer. */}}
{{- define "berth.daemonSet" -}}
{{- $ := index . 0 }}
{{- $daemon := index . 1 }}
{{- $pool := index . 2 -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "berth.metadata" (list $ (list $daemon $pool | compact | join "-")) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $daemon }}
      {{- with $pool }}
      berth/pool: {{ quote . }}
      {{- end }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $daemon }}
        app.kubernetes.io/component: berth-daemon
        {{- with $pool }}
        berth/pool: {{ quote . }}
        {{- end }}
      annotations:
        {{- if eq $daemon "berth-agent" }}
        berth/needs: {{ include "berth.needs" (get $.Values.pools $pool) | quote }} # read by the agent that this one follows
        {{- end }}
        # Lets the pod start where the container runtime requires the agent.
        tolerate-missing-nri-plugins.noderesource.dev: "true"
    spec:
      serviceAccountName: {{ $daemon }}
      {{- include "berth.pullSecrets" $ | nindent 6 }}
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
        {{- with $pool }}
        berth/pool: {{ quote . }}
        {{- end }}
      tolerations:
      - operator: Exists
{{- end }}

{{- /* berth.daemonSecurity takes (list $ CAPABILITIES). */}}
{{- define "berth.daemonSecurity" -}}
{{- $ := index . 0 -}}
securityContext:
  runAsUser: 0 # the owner of the node's sockets
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]{{ with index . 1 }}, add: [{{ join ", " . }}]{{ end }}}
  seccompProfile: {type: RuntimeDefault}
  {{- with $.Values.daemon.seLinuxType }}
  seLinuxOptions: {type: {{ quote . }}}
  {{- end }}
{{- end }}

{{- /* berth.daemonContainer takes (list $ CAPABILITIES), and ends inside the container's arguments. */}}
{{- define "berth.daemonContainer" -}}
{{- $ := index . 0 -}}
{{ include "berth.image" (list $ "berth-agent") }}
{{ include "berth.daemonSecurity" . }}
resources:
  {{- toYaml $.Values.daemon.resources | nindent 2 }}
ports:
- {name: metrics, containerPort: {{ int $.Values.daemon.port }}, hostPort: {{ int $.Values.daemon.port }}}
readinessProbe:
  httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
env:
- {name: GOMAXPROCS, value: "4"} # Go's own memory would grow with the node's CPUs
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
args:
- --address=:{{ int $.Values.daemon.port }}
{{- if $.Values.scheduler.enabled }}
- --publish
{{- end }}
{{- range $.Values.daemon.extraArgs }}
- {{ include "berth.arg" . }}
{{- end }}
{{- end }}

{{- /*
berth.hostFolder takes (list NAME PATH TYPE). Sockets are mounted by their folders, since a server makes its socket anew
when it restarts.
*/}}
{{- define "berth.hostFolder" -}}
- {name: {{ index . 0 }}, hostPath: {path: {{ index . 1 | clean | quote }}, type: {{ index . 2 }}}}
{{- end }}

{{- define "berth.podResourcesVolume" -}}
{{ include "berth.hostFolder" (list "pod-resources" (print .Values.paths.kubeletRoot "/pod-resources") "Directory") }}
{{- end }}
