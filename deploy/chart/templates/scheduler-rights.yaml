{{- if .Values.scheduler.enabled }}
{{- $account := list "berth-scheduler" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (list . "berth-scheduler") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.clusterMetadata" "berth-scheduler" | nindent 2 }}
rules:
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
---
{{ include "berth.binding" (list . "berth-scheduler" "berth-scheduler" $account) }}
---
{{ include "berth.binding" (list . "berth-scheduler-as-kube-scheduler" "system:kube-scheduler" $account) }}
---
{{ include "berth.binding" (list . "berth-scheduler-as-volume-scheduler" "system:volume-scheduler" $account) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" (list . "berth-scheduler") | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-scheduler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.metadata" (list . "berth-scheduler") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-scheduler}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: {{ quote .Release.Namespace }}}
---
# This role is in kube-system, wherever the release is.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.clusterMetadata" "berth-scheduler-authentication" | nindent 2 }}
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: {{ quote .Release.Namespace }}}
{{- end }}
