package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth/checkpoint"
)

// journal keeps the checkpoint in step with the ledger.
type journal struct {
	log     *checkpoint.Log
	logger  klog.Logger
	encoder encoder
	// behind is set after a failure: the disk may differ from the ledger until the next snapshot.
	behind bool
}

// openJournal loads the checkpoint into an empty snapshot.
func openJournal(logger klog.Logger, config Config, into *Snapshot) (*journal, error) {
	log, contents, err := checkpoint.Open(config.FS, config.Dir)
	if err != nil {
		return nil, err
	}
	if err := load(contents.Records, into); err != nil {
		return nil, errors.Join(fmt.Errorf("checkpoint in %s: %w: %w", config.Dir, checkpoint.ErrDamaged, err), log.Close())
	}
	if contents.DroppedBytes > 0 {
		logger.Info("Dropped an incomplete tail of the checkpoint", "dir", config.Dir, "bytes", contents.DroppedBytes)
	}
	j := &journal{log: log, logger: logger}
	if err := j.snapshot(into); err != nil {
		logger.Error(err, "Cannot write the checkpoint; pods keep what they hold, but nothing is granted until a write succeeds")
	}
	return j, nil
}

func load(records [][]byte, into *Snapshot) error {
	tx, pods := &Tx{Snapshot: into}, map[types.UID]*Pod{}
	for _, record := range records {
		var e entry
		if err := json.Unmarshal(record, &e); err != nil {
			return err
		}
		for _, resource := range e.Offered {
			tx.SetInventory(&Inventory{Resource: resource})
		}
		for _, uid := range e.Free {
			delete(pods, uid)
		}
		for _, pod := range e.Put {
			if err := pod.check(); err != nil {
				return err
			}
			pods[pod.UID] = pod
		}
	}
	for _, pod := range pods {
		usage, err := tx.usage.With(pod)
		if err != nil {
			return err
		}
		pod.life = life{phase: Active, unverified: true}
		tx.usage, tx.lastOrder = usage, max(tx.lastOrder, pod.Order)
		tx.put(pod)
	}
	return into.checkDevices()
}

// commit stores a transaction, and fails only if that grants something. Anything else can wait for
// the next snapshot: a release that is lost is swept after the restart.
func (j *journal) commit(before *Snapshot, tx *Tx) error {
	sync := tx.grants || tx.flush
	if !sync && (len(tx.stored) == 0 || j.behind) {
		return nil
	}
	err := j.append(tx, sync)
	if errors.Is(err, checkpoint.ErrNeedsSnapshot) {
		err = j.snapshot(tx.Snapshot)
	}
	if err == nil {
		return nil
	}
	j.behind = true
	if !tx.grants {
		j.logger.Error(err, "Cannot write the checkpoint; nothing is granted until a write succeeds")
		return nil
	}
	// The refused grant may have reached the disk. If this fails too, each sweep tries again.
	_ = j.snapshot(before)
	return err
}

func (j *journal) append(tx *Tx, sync bool) error {
	e := entry{Offered: tx.offered, Put: make([]*Pod, 0, 1), Free: make([]types.UID, 0, 1)}
	for _, uid := range tx.stored {
		if pod := tx.Pod(uid); pod != nil && pod.Phase() != Admitting {
			e.Put = append(e.Put, pod)
		} else {
			e.Free = append(e.Free, uid)
		}
	}
	data, err := j.encoder.entry(&e)
	if err != nil {
		return err
	}
	return j.log.Append(data, sync)
}

func (j *journal) snapshot(s *Snapshot) error {
	j.behind = true
	entries := make([]entry, 0, len(s.usage.Devices)+s.Len())
	for _, pool := range s.usage.Devices {
		entries = append(entries, entry{Offered: []v1.ResourceName{pool.Resource}})
	}
	for _, pod := range s.Pods() {
		if pod.Phase() != Admitting {
			entries = append(entries, entry{Put: []*Pod{pod}})
		}
	}
	records := make([][]byte, len(entries))
	for i := range entries {
		data, err := j.encoder.entry(&entries[i])
		if err != nil {
			return err
		}
		records[i] = bytes.Clone(data)
	}
	err := j.log.Snapshot(records)
	j.behind = err != nil
	return err
}

func (j *journal) close(last *Snapshot) error {
	var err error
	if j.behind {
		err = j.snapshot(last)
	}
	return errors.Join(err, j.log.Close())
}
