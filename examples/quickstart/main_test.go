package main

func Example() {
	main()
	// Output:
	// Admitting pods on 2 NUMA nodes of 16 CPUs, each pod on a single node:
	//   router/dpdk       CPUs 1-4,17-20      memory nodes 0
	//   router/agent      CPUs shared         memory nodes 0
	//   postgres/restore  CPUs 8-11,24-27     memory nodes 1
	//   postgres/pooler   CPUs 8,24           memory nodes 1
	//   postgres/db       CPUs 9-12,25-28     memory nodes 1
	//   web/nginx         CPUs shared         memory nodes any
	//   encoder is refused (retryable: false):
	//     TopologyAffinityError: pod media/encoder: cannot be aligned under single-numa-node: no set of 1 NUMA node has enough cpu free; cpu: 8 requested, free 6 on node 0, 6 on node 1
	//   The shared pool is now 0,5-7,13-16,21-23,29-31.
	//
	// The podresources socket lists:
	//   router/dpdk       CPUs [1 2 3 4 17 18 19 20], 4Gi hugepages-1Gi on node 0, 4Gi memory on node 0
	//   router/agent      CPUs [], 256Mi memory on node 0
	//   postgres/pooler   CPUs [8 24], 512Mi memory on node 1
	//   postgres/db       CPUs [9 10 11 12 25 26 27 28], 32Gi memory on node 1
	//   web/nginx         CPUs []
	//
	// After a restart from the checkpoint:
	//   router/dpdk       CPUs [1 2 3 4 17 18 19 20], 4Gi hugepages-1Gi on node 0, 4Gi memory on node 0
	//   router/agent      CPUs [], 256Mi memory on node 0
	//   postgres/pooler   CPUs [8 24], 512Mi memory on node 1
	//   postgres/db       CPUs [9 10 11 12 25 26 27 28], 32Gi memory on node 1
	//   web/nginx         CPUs []
}
