// Package berthv1 is Berth's own gRPC service, generated from berth.proto. Package podresources serves
// it, and has a client.
package berthv1
