package main

func Example() {
	main()
	// Output:
	// The node has 3 of example.com/fpga.
	// The pod gets [fpga1 fpga2] and CPUs 4-5,12-13, all on NUMA node 1.
	// Its container starts with [{FPGAS fpga1,fpga2}] and [{/dev/fpga1 /dev/fpga1 rw} {/dev/fpga2 /dev/fpga2 rw}].
}
