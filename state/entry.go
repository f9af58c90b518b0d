package state

import (
	"encoding/json"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/topology"
)

// An entry is one transaction as the checkpoint stores it. A snapshot is a series of them.
type entry struct {
	Offered    []v1.ResourceName `json:"offered,omitempty"`
	Withdrawn  []v1.ResourceName `json:"withdrawn,omitempty"`
	Free       []types.UID       `json:"free,omitempty"`
	Put        []*Pod            `json:"put,omitempty"`
	Unprepared []types.UID       `json:"unprepared,omitempty"`
	Claims     []*Claim          `json:"claims,omitempty"`
	// Incomplete is set when Snapshot.Incomplete changes.
	Incomplete *bool `json:"incomplete,omitempty"`
	// Cpusets is set when it changes.
	Cpusets *cpusets `json:"cpusets,omitempty"`
}

// cpusets says what the running containers' cpusets may be, for a next start under other policies.
type cpusets struct {
	Static    bool `json:"static,omitempty"`
	Unpinning bool `json:"unpinning,omitempty"`
}

func (s *Snapshot) cpusets() cpusets {
	return cpusets{Static: s.allocatable.StaticCPUs, Unpinning: s.unpinning}
}

// An encoder writes what json.Marshal would, and a test holds it to that. Reflection took a fifth of
// an admission's time outside the kernel. Each value is followed by a comma, which end takes back.
type encoder struct {
	text []byte
	err  error
}

// entry returns bytes that are valid until the next call.
func (e *encoder) entry(en *entry) ([]byte, error) {
	e.text, e.err = append(e.text[:0], '{'), nil
	list(e, `"offered":`, en.Offered, func(name v1.ResourceName) { e.string("", string(name)) })
	reflected(e, `"withdrawn":`, en.Withdrawn)
	list(e, `"free":`, en.Free, func(uid types.UID) { e.string("", string(uid)) })
	list(e, `"put":`, en.Put, e.pod)
	list(e, `"unprepared":`, en.Unprepared, func(uid types.UID) { e.string("", string(uid)) })
	reflected(e, `"claims":`, en.Claims)
	if en.Incomplete != nil {
		e.text = append(strconv.AppendBool(append(e.text, `"incomplete":`...), *en.Incomplete), ',')
	}
	if en.Cpusets != nil {
		e.text = append(e.text, `"cpusets":`...)
		e.marshalled(json.Marshal(en.Cpusets))
	}
	e.end('}')
	return e.text[:len(e.text)-1], e.err
}

func (e *encoder) pod(p *Pod) {
	e.string(`{"uid":`, string(p.UID))
	e.string(`"namespace":`, p.Namespace)
	e.string(`"name":`, p.Name)
	e.number(`"priority":`, int64(p.Priority))
	e.text = append(strconv.AppendUint(append(e.text, `"order":`...), p.Order, 10), ',')
	list(e, `"containers":`, p.Containers, func(c Container) {
		e.string(`{"name":`, c.Name)
		e.string(`"kind":`, string(c.Kind))
		reflected(e, `"claims":`, c.Claims)
		reflected(e, `"outside":`, c.Outside)
		e.place(c.Demand, &c.Assignment)
		e.end('}')
	})
	if p.PodLevel != nil {
		e.text = append(e.text, `"podLevel":{`...)
		e.place(p.PodLevel.Demand, &p.PodLevel.Assignment)
		e.end('}')
	}
	e.set(`"within":"`, p.Within)
	if p.Partial {
		e.text = append(e.text, `"partial":true,`...)
	}
	e.end('}')
}

func (e *encoder) place(d Demand, a *Assignment) {
	if !d.IsZero() {
		e.text = append(e.text, `"demand":{`...)
		e.number(`"cpus":`, int64(d.CPUs))
		list(e, `"memory":`, d.Memory, e.amount)
		list(e, `"devices":`, d.Devices, e.amount)
		e.end('}')
	}
	if len(a.Nodes)+len(a.CPUs)+len(a.Mems)+len(a.Devices)+len(a.Growth) > 0 || !a.Leaving.IsZero() {
		e.text = append(e.text, `"holds":{`...)
		e.set(`"nodes":"`, a.Nodes)
		e.set(`"cpus":"`, a.CPUs)
		e.set(`"mems":"`, a.Mems)
		reflected(e, `"devices":`, a.Devices)
		reflected(e, `"growth":`, a.Growth)
		if !a.Leaving.IsZero() {
			e.text = append(e.text, `"leaving":`...)
			e.marshalled(json.Marshal(a.Leaving))
		}
		e.end('}')
	}
}

func (e *encoder) amount(a Amount) {
	e.string(`{"resource":`, string(a.Resource))
	e.number(`"quantity":`, a.Quantity)
	e.end('}')
}

func list[T any](e *encoder, key string, items []T, encode func(T)) {
	if len(items) > 0 {
		e.text = append(append(e.text, key...), '[')
		for _, item := range items {
			encode(item)
		}
		e.end(']')
	}
}

// reflected is list for what is rare, or slow anyway.
func reflected[T any](e *encoder, key string, items []T) {
	list(e, key, items, func(item T) { e.marshalled(json.Marshal(item)) })
}

func (e *encoder) number(key string, n int64) {
	if n != 0 {
		e.text = append(strconv.AppendInt(append(e.text, key...), n, 10), ',')
	}
}

func (e *encoder) set(opening string, s topology.Set) {
	if !s.IsEmpty() {
		e.text = append(bitset.AppendList(append(e.text, opening...), s), '"', ',')
	}
}

func (e *encoder) string(key, value string) {
	e.text = append(e.text, key...)
	for _, b := range []byte(value) {
		if b < '-' || b > 'z' || b == '\\' || b == '<' || b == '>' {
			e.marshalled(json.Marshal(value))
			return
		}
	}
	e.text = append(append(append(e.text, '"'), value...), '"', ',')
}

func (e *encoder) marshalled(value []byte, err error) {
	if e.text = append(append(e.text, value...), ','); err != nil {
		e.err = err
	}
}

func (e *encoder) end(closing byte) {
	if last := len(e.text) - 1; e.text[last] == ',' {
		e.text = e.text[:last]
	}
	e.text = append(e.text, closing, ',')
}
