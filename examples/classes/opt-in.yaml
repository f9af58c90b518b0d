about: A node pins nothing unless a pod asks.
machine: {sockets: 2, coresPerCache: 8, threadsPerCore: 2, memoryPerNode: 64Gi}
config:
  cpuManagerPolicy: static
  reservedSystemCPUs: "0,16"
  memoryManagerPolicy: Static
  reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]
berth:
  apiVersion: berth/v1alpha1
  kind: BerthConfiguration
  defaultClass: plain
  classes:
  - {name: plain, cpus: shared, memory: unpinned}
  - {name: pinned, topologyPolicy: single-numa-node}
steps:
- admit:
    metadata: {name: web}
    spec: {containers: [{name: app, resources: {limits: {cpu: 4, memory: 8Gi}}}]}
- admit:
    metadata: {name: database, annotations: {berth/class: pinned}}
    spec: {containers: [{name: app, resources: {limits: {cpu: 4, memory: 8Gi}}}]}
