package cgroups

import (
	"context"
	"fmt"
	"math"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// SetUnitQuota gives a unit a CPU limit, or NoQuota, until the next boot.
//
// It uses systemd's own socket in /run/systemd. The system bus may be missing, or may turn away a process that
// AppArmor confines.
func SetUnitQuota(ctx context.Context, unit string, milliCPU int64) error {
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	perSecond := uint64(math.MaxUint64)
	if milliCPU != NoQuota {
		// systemd may store only whole percents, and must not round a limit down.
		percent := (milliCPU + 9) / 10
		perSecond = uint64(percent) * 10_000
	}
	quota := systemd.Property{Name: "CPUQuotaPerSecUSec", Value: dbus.MakeVariant(perSecond)}
	if err := conn.SetUnitPropertiesContext(ctx, unit, true, quota); err != nil {
		return fmt.Errorf("have systemd set the quota of %s: %w", unit, err)
	}
	return nil
}
