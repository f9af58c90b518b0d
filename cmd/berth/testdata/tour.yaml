about: Each verb once.
machine: {sockets: 2, coresPerCache: 4, threadsPerCore: 2, memoryPerNode: 32Gi, hugepagesPerNode: {2Mi: 512}}
config:
  cpuManagerPolicy: static
  reservedSystemCPUs: "0,8"
  memoryManagerPolicy: Static
  reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]
  topologyManagerPolicy: single-numa-node
steps:
- devices: {example.com/gpu: [{id: gpu0, numa: [0], unhealthy: true}, {id: gpu1, numa: [1]}, {id: gpu2, numa: [1]}]}
- plugin: {resource: example.com/gpu, allocate: fail}
- admit: &trainer
    metadata: {name: trainer}
    spec: {containers: [{name: app, resources: {limits: {cpu: 8, memory: 4Gi, example.com/gpu: 1}}}]}
- plugin: {resource: example.com/gpu, prefer: [gpu2]}
- admit: *trainer
- start: {pod: trainer, container: app, id: c1}
- release: trainer
- admit: &db {metadata: {name: db}, spec: {containers: [{name: app, resources: {limits: {cpu: 8, memory: 4Gi}}}]}}
- stop: c1
- admit: *db
- fit: {pod: &urgent {metadata: {name: urgent}, spec: {priority: 9, containers: [{name: app, resources: {limits: {cpu: 8, memory: 4Gi}}}]}}, without: [db], candidates: [0, 1]}
- preempt: *urgent
- resize: {metadata: {name: db}, spec: {containers: [{name: app, resources: {limits: {cpu: 4, memory: 8Gi}}}]}}
- admit: {metadata: {name: db}, spec: {containers: [{name: app}]}}
- admit: {metadata: {name: db, namespace: other}, spec: {containers: [{name: app}]}}
- advance: 2m
- active: [db]
- restart: {config: {cpuManagerPolicy: none}, reboot: true}
- start: {pod: trainer, container: app, id: c2}
