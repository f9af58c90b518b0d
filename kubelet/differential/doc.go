// Package differential holds the test that drives the kubelet's real managers and Berth with the
// same random machines, options and pods, and compares their decisions.
package differential
