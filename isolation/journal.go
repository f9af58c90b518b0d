package isolation

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/wholefile"
)

// journalFile is in Config.RunDir while any setting is changed.
const journalFile = "kernel.json"

// A journal has what is needed to undo Berth's changes. It is saved before each change that it does not cover yet.
type journal struct {
	path     string
	isLoaded bool
	// isDirty is set if the file lacks something.
	isDirty bool

	records
}

// records are a stored format.
type records struct {
	// Boot tells the settings of this boot from those that have ended with an earlier one.
	Boot string `json:"boot"`
	// Settings are the changed ones, by file.
	Settings map[string]setting `json:"settings,omitempty"`
	// Partitions are the cgroups that Berth may have made partitions, the oldest first. Their files need no entry in
	// Settings, since all cgroups begin with the same values.
	Partitions []partitionRecord `json:"partitions,omitempty"`
	// PodsCgroup is the parent of the Guaranteed pods' cgroups, once that is known.
	PodsCgroup string `json:"podsCgroup,omitempty"`
}

type setting struct {
	// First is the value that the file would have without Berth.
	First string `json:"first"`
	// Written are the values of Berth's that the file may have. Any other is somebody's new first value.
	Written []string `json:"written"`
}

type partitionRecord struct {
	Cgroup string `json:"cgroup"`
	// Container is the zero value for idleCgroup.
	Container berth.RunningContainer `json:"container,omitzero"`
	// IsCreated is set if Berth has made the cgroup, and so has to remove it unless the runtime does.
	IsCreated bool `json:"created,omitempty"`
}

// load leaves the journal usable after an error too. Without the first values, the present ones stand in for them.
func (j *journal) load(boot string) error {
	j.isLoaded = true
	stored, err := document.Load(j.path, document.Decode[records])
	j.records = stored
	if err != nil || stored.Boot != boot {
		j.records = records{Boot: boot}
		j.isDirty = !errors.Is(err, fs.ErrNotExist)
	}
	if j.Settings == nil {
		j.Settings = map[string]setting{}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (j *journal) isEmpty() bool {
	return len(j.Settings) == 0 && len(j.Partitions) == 0 && j.PodsCgroup == ""
}

func (j *journal) save() error {
	if !j.isDirty {
		return nil
	}
	if err := j.store(); err != nil {
		return fmt.Errorf("store the settings' first values: %w", err)
	}
	j.isDirty = false
	return nil
}

func (j *journal) store() error {
	if j.isEmpty() {
		return os.RemoveAll(j.path)
	}
	text, err := json.Marshal(j.records)
	if err != nil {
		return err
	}
	return wholefile.Write(j.path, text)
}

func (j *journal) forget(file string) {
	if _, exists := j.Settings[file]; exists {
		delete(j.Settings, file)
		j.isDirty = true
	}
}
