package cgroups

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/berth/berth/topology"
)

// SetUnitQuota gives a unit a CPU limit, or NoQuota, until the next boot.
func SetUnitQuota(ctx context.Context, unit string, milliCPU int64) error {
	perSecond := uint64(math.MaxUint64)
	if milliCPU != NoQuota {
		// systemd may store only whole percents, and must not round a limit down.
		percent := (milliCPU + 9) / 10
		perSecond = uint64(percent) * 10_000
	}
	return setProperty(ctx, unit, systemd.Property{Name: "CPUQuotaPerSecUSec", Value: dbus.MakeVariant(perSecond)})
}

// SetUnitCPUs sets a unit's cpuset until the next boot.
func SetUnitCPUs(ctx context.Context, unit string, cpus topology.Set) error {
	var mask []byte
	for _, word := range cpus {
		mask = binary.LittleEndian.AppendUint64(mask, word)
	}
	return setProperty(ctx, unit, systemd.Property{Name: "AllowedCPUs", Value: dbus.MakeVariant(mask)})
}

// setProperty uses systemd's own socket in /run/systemd. The system bus may be missing, or may turn away a process that
// AppArmor confines.
func setProperty(ctx context.Context, unit string, property systemd.Property) error {
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	if err := conn.SetUnitPropertiesContext(ctx, unit, true, property); err != nil {
		return fmt.Errorf("have systemd set %s of %s: %w", property.Name, unit, err)
	}
	return nil
}
