# What berth-agent --publish may do, in whichever of the three DaemonSets it runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-publishing}
rules:
- apiGroups: [topology.node.k8s.io]
  resources: [noderesourcetopologies]
  # The publisher deletes nothing. But where OwnerReferencesPermissionEnforcement is on, it needs that verb
  # to become the owner of an object that another program has left.
  verbs: [get, create, update, delete]
- apiGroups: [""]
  resources: [nodes] # for the object's owner
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-publishing}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-publishing}
subjects: # the policy below must have the same
- {kind: ServiceAccount, name: berth-agent, namespace: kube-system}
- {kind: ServiceAccount, name: berth-observer, namespace: kube-system}
- {kind: ServiceAccount, name: berth-publisher, namespace: kube-system}
---
# RBAC cannot keep a node to its own object. A pod's token names its node, so this can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: berth-publishing}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [topology.node.k8s.io]
      apiVersions: ["*"]
      resources: [noderesourcetopologies]
      operations: [CREATE, UPDATE, DELETE]
  matchConditions:
  - name: is-berth
    expression: >-
      request.userInfo.username in [
        "system:serviceaccount:kube-system:berth-agent",
        "system:serviceaccount:kube-system:berth-observer",
        "system:serviceaccount:kube-system:berth-publisher"]
  validations:
  - expression: >-
      request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([]) ==
        [(object == null ? oldObject : object).metadata.name]
    message: a node may write only the NodeResourceTopology of its own name
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: berth-publishing}
spec:
  policyName: berth-publishing
  validationActions: [Deny]
