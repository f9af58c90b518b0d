apiVersion: v1
kind: Pod
metadata: {name: router, namespace: edge, uid: 6f1c2a54-router}
spec:
  containers:
  - name: dpdk
    image: example.com/router:24.11
    resources:
      limits: {cpu: 8, memory: 4Gi, hugepages-1Gi: 4Gi}
  - name: agent
    image: example.com/router-agent:1.4
    resources:
      limits: {cpu: 500m, memory: 256Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: postgres, namespace: shop, uid: 0b9e77d3-postgres}
spec:
  initContainers:
  - name: restore
    image: example.com/pg-restore:2
    resources:
      limits: {cpu: 8, memory: 8Gi}
  - name: pooler
    image: example.com/pgbouncer:1.24
    restartPolicy: Always
    resources:
      limits: {cpu: 2, memory: 512Mi}
  containers:
  - name: db
    image: example.com/postgres:18
    resources:
      limits: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop, uid: c4d0a1e8-web}
spec:
  containers:
  - name: nginx
    image: example.com/nginx:1.29
    resources:
      requests: {cpu: 250m, memory: 128Mi}
---
# Twelve CPUs are free by now, but no NUMA node has eight.
apiVersion: v1
kind: Pod
metadata: {name: encoder, namespace: media, uid: 97aa3f60-encoder}
spec:
  containers:
  - name: ffmpeg
    image: example.com/ffmpeg:8
    resources:
      limits: {cpu: 8, memory: 8Gi}
