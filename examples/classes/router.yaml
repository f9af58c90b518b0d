about: A DPDK router gets isolated whole cores beside its NIC, and other pods stay off them.
machine:
  {sockets: 2, coresPerCache: 8, threadsPerCore: 2, memoryPerNode: 64Gi, hugepagesPerNode: {1Gi: 8}, isolated: "4-7,12-15,20-23,28-31"}
config:
  cpuManagerPolicy: static
  reservedSystemCPUs: "0,16"
  memoryManagerPolicy: Static
  reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]
  topologyManagerPolicy: best-effort
berth:
  apiVersion: berth/v1alpha1
  kind: BerthConfiguration
  classes:
  - name: dpdk
    namespaces: [telco]
    topologyPolicy: single-numa-node
    cpuKind: isolated
    cpuOptions: {full-pcpus-only: "true"}
steps:
- devices: {example.com/sriov: [{id: vf0, numa: [1]}, {id: vf1, numa: [1]}]}
- admit:
    metadata: {name: router, namespace: telco, annotations: {berth/class: dpdk}}
    spec:
      containers:
      - name: app
        resources: {limits: {cpu: 4, memory: 2Gi, hugepages-1Gi: 4Gi, example.com/sriov: 1}}
- admit:
    metadata: {name: database}
    spec: {containers: [{name: app, resources: {limits: {cpu: 8, memory: 8Gi}}}]}
- admit:
    metadata: {name: guest, annotations: {berth/class: dpdk}}
    spec: {containers: [{name: app, resources: {limits: {cpu: 2, memory: 1Gi}}}]}
