// Package berthtest has what it takes to test a host without hardware: a made-up machine, pods from
// short descriptions, and a device plugin that speaks real gRPC and does as it is told.
package berthtest
