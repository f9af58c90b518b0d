package pool

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/wholefile"
)

const deliveryInterval = time.Second

// Deliver keeps a copy of a pool's file, and renews its lease on hints, until ctx ends. The copy stays.
func Deliver(ctx context.Context, from, to string) error {
	for {
		if err := deliverOnce(from, to); err != nil {
			return fmt.Errorf("deliver the pool's configuration: %w", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(deliveryInterval):
		}
	}
}

func deliverOnce(from, to string) error {
	text, err := document.ReadRegularFile(from)
	if err != nil {
		return err
	}
	if err := wholefile.Write(to, text); err != nil {
		return err
	}
	return os.Chtimes(to, time.Time{}, time.Now())
}
