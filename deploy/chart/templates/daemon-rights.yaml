{{- /* docs/permissions.md says what needs each right. RBAC cannot limit them to the daemon's own node. */}}
{{- range $daemon := include "berth.daemons" . | splitList " " }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (list $ $daemon) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.clusterMetadata" $daemon | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if ne $daemon "berth-publisher" }}
- {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
{{- end }}
{{- if eq $daemon "berth-agent" }}
- {apiGroups: [""], resources: [events], verbs: [list]}
{{- end }}
---
{{ include "berth.binding" (list $ $daemon $daemon (list $daemon)) }}
{{- if ne $daemon "berth-observer" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" (list $ $daemon) | nindent 2 }}
rules:
- {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.metadata" (list $ $daemon) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $daemon }}}
subjects:
- {kind: ServiceAccount, name: {{ $daemon }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
