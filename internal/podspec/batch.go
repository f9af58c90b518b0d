package podspec

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
)

// The limits on all the pods of one dry run together.
const (
	maxBatchContainers = 100_000
	maxBatchBytes      = 64 << 20
)

// A Batch adds up the pods of one dry run. The zero value is empty.
type Batch struct{ containers, bytes int64 }

// Add counts so many copies of a pod whose encoding has that size, and returns an error beyond a limit.
func (b *Batch) Add(pod *v1.Pod, size, copies int) error {
	b.containers += int64(copies) * int64(len(pod.Spec.InitContainers)+len(pod.Spec.Containers))
	b.bytes += int64(copies) * int64(size)
	switch {
	case b.containers > maxBatchContainers:
		return fmt.Errorf("the pods together are beyond the limit of %d containers", maxBatchContainers)
	case b.bytes > maxBatchBytes:
		return fmt.Errorf("the pods together expand beyond the limit of %d MiB", maxBatchBytes>>20)
	default:
		return nil
	}
}
