package isolation

// irqbalance takes a list of banned CPUs on its socket, which has its process id in its name. That list replaces the
// administrator's, ends with the process, and shows only after irqbalance's next scan, up to 10 s later.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/topology"
)

const (
	irqbalanceTimeout = time.Second
	// maxCommand is what irqbalance 1.9.2 reads. It would act on the beginning of a longer one.
	maxCommand = 500
	// maxUnseen bounds the lists that have been sent since the one that irqbalance shows.
	maxUnseen = 256
)

func isIrqbalance(file string) bool {
	return path.Dir(file) == irqbalanceDir && strings.HasSuffix(file, ".sock")
}

// matchBans returns the CPUs that the administrator has banned.
func (r *round) matchBans(ctx context.Context, away topology.Set) (banned topology.Set, err error) {
	sockets := r.changedFiles(irqbalanceDir, "")
	if !away.IsEmpty() {
		names, _ := r.kernel.list(irqbalanceDir) // the folder is there only while irqbalance runs
		for _, name := range names {
			if socket := path.Join(irqbalanceDir, name); isIrqbalance(socket) && !slices.Contains(sockets, socket) {
				sockets = append(sockets, socket)
			}
		}
	}
	for _, socket := range sockets {
		c, exists := r.lookAtSet(ctx, socket, func(first topology.Set) topology.Set {
			banned = banned.Union(first)
			return first.Union(away)
		})
		if exists {
			err = cmp.Or(err, r.sendBans(ctx, c))
		} else {
			delete(r.memory.sent, socket)
		}
	}
	return banned, err
}

// sendBans keeps the journal's entry for as long as the process lives, since a list that was sent may have yet to show.
func (r *round) sendBans(ctx context.Context, c change) error {
	if c.err != nil {
		return c.err
	}
	known, isChanged := r.journal.Settings[c.file]
	sent, hasSent := r.memory.sent[c.file]
	if c.to == c.from && (!isChanged || hasSent && sent == c.to) {
		return nil
	}
	unseen := known.Written[max(slices.Index(known.Written, c.from), len(known.Written)-maxUnseen, 0):]
	if len(unseen) == 0 || unseen[len(unseen)-1] != c.to || known.First != *c.first {
		r.journal.Settings[c.file] = setting{First: *c.first, Written: append(slices.Clone(unseen), c.to)}
		r.journal.isDirty = true
	}
	if err := r.journal.save(); err != nil && c.to != *c.first {
		return err
	}
	if err := r.kernel.write(ctx, c.file, c.to); err != nil && !isGone(err) {
		return err
	}
	r.memory.sent[c.file] = c.to
	return nil
}

func readBans(ctx context.Context, socket string) (string, error) {
	reply, err := askIrqbalance(ctx, socket, "setup")
	if err != nil {
		return "", err
	}
	_, mask, _ := strings.Cut(reply, "BANNED ")
	banned, err := topology.ParseMask(strings.TrimSpace(mask))
	if err != nil {
		return "", fmt.Errorf("irqbalance's banned CPUs: %w", err)
	}
	return banned.String(), nil
}

func writeBans(ctx context.Context, socket, cpus string) error {
	command := "settings cpus " + cmp.Or(cpus, "NULL")
	if len(command) > maxCommand {
		return lastingError{fmt.Errorf("irqbalance takes a list of CPUs of about %d characters, and this has %d", maxCommand, len(cpus))}
	}
	_, err := askIrqbalance(ctx, socket, command)
	return err
}

// askIrqbalance takes the socket of a killed process for one that is gone.
func askIrqbalance(ctx context.Context, socket, command string) (string, error) {
	dialer := net.Dialer{Deadline: time.Now().Add(irqbalanceTimeout)}
	conn, err := dialer.DialContext(ctx, "unix", socket)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return "", fs.ErrNotExist
	}
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(dialer.Deadline); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, command); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	return string(reply), err
}
