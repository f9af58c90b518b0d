// Package cluster tests the chart, the publisher and berth-scheduler against a real etcd and kube-apiserver on the loopback.
// The nodes are simulated: each is a real berth.Node with the real publisher, and runs no container.
// "make test-scheduler" and "make bench-scheduler" build and fetch the programs.
package cluster
