about: A trainer takes all eight GPUs on a node that keeps every other pod to one NUMA node.
machine: {sockets: 2, coresPerCache: 32, threadsPerCore: 2, memoryPerNode: 512Gi}
config:
  cpuManagerPolicy: static
  reservedSystemCPUs: "0,64"
  memoryManagerPolicy: Static
  reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]
  topologyManagerPolicy: single-numa-node
berth:
  apiVersion: berth/v1alpha1
  kind: BerthConfiguration
  classes:
  - name: trainer
    topologyPolicy: fewest-numa-nodes
    memory: split
steps:
- devices:
    example.com/gpu:
    - {id: gpu0, numa: [0]}
    - {id: gpu1, numa: [0]}
    - {id: gpu2, numa: [0]}
    - {id: gpu3, numa: [0]}
    - {id: gpu4, numa: [1]}
    - {id: gpu5, numa: [1]}
    - {id: gpu6, numa: [1]}
    - {id: gpu7, numa: [1]}
- admit:
    metadata: {name: cache}
    spec: {containers: [{name: app, resources: {limits: {cpu: 2, memory: 32Gi}}}]}
- admit:
    metadata: {name: trainer, annotations: {berth/class: trainer}}
    spec:
      containers:
      - name: app
        resources: {limits: {cpu: 48, memory: 700Gi, example.com/gpu: 8}}
