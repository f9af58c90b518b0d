# Generated from deploy/chart by "make manifests". Do not edit.
---
# Source: berth/templates/crd.yaml
# Version v1alpha2 of the API that github.com/k8stopologyawareschedwg defines.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  labels:
    app.kubernetes.io/part-of: berth
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
    helm.sh/resource-policy: keep # other programs may have begun to use it
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, plural: noderesourcetopologies, shortNames: [node-res-topo]}
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: What each NUMA node of a machine has, and has free.
        type: object
        required: [zones]
        properties:
          topologyPolicies: {type: array, items: {type: string}}
          attributes:
            type: array
            items:
              type: object
              required: [name, value]
              properties:
                name: {type: string}
                value: {type: string}
          zones:
            type: array
            items:
              type: object
              required: [name, type]
              properties:
                name: {type: string}
                type: {type: string}
                parent: {type: string}
                attributes:
                  type: array
                  items:
                    type: object
                    required: [name, value]
                    properties:
                      name: {type: string}
                      value: {type: string}
                costs:
                  type: array
                  items:
                    type: object
                    required: [name, value]
                    properties:
                      name: {type: string}
                      value: {type: integer}
                resources:
                  type: array
                  items:
                    type: object
                    required: [name, capacity, allocatable, available]
                    properties:
                      name: {type: string}
                      capacity: {x-kubernetes-int-or-string: true, pattern: '^[-+]?[0-9]+(\.[0-9]+)?([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$'}
                      allocatable: {x-kubernetes-int-or-string: true, pattern: '^[-+]?[0-9]+(\.[0-9]+)?([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$'}
                      available: {x-kubernetes-int-or-string: true, pattern: '^[-+]?[0-9]+(\.[0-9]+)?([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$'}
