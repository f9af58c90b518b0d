// Package testpod is berthtest.Pod for descriptions that are known to be valid.
package testpod

import (
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/berthtest"
)

// New panics on a malformed description.
func New(name string, descriptions ...string) *v1.Pod {
	pod, err := berthtest.Pod(name, descriptions...)
	if err != nil {
		panic(err)
	}
	return pod
}
