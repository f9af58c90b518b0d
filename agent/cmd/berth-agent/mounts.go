package main

import (
	"context"
	"fmt"
	"syscall"
	"time"
)

// watchMounts ends the agent if a folder that is mounted into its container has been deleted on the host.
// Nothing can be made in such a folder. The next container gets a new one, and adopts what runs.
func watchMounts(ctx context.Context, dirs ...string) error {
	for {
		for _, dir := range dirs {
			var status syscall.Stat_t
			if syscall.Stat(dir, &status) == nil && status.Nlink == 0 {
				return fmt.Errorf("the folder that is mounted on %s has been deleted", dir)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}
