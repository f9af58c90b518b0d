// Package pmap is an immutable hash map. A change copies one short path, and shares the rest.
package pmap

import (
	"hash/maphash"
	"iter"
)

const (
	fanoutBits = 4
	fanout     = 1 << fanoutBits
	leafSize   = 16
	maxDepth   = 64 / fanoutBits
)

var seed = maphash.MakeSeed()

// Map is an immutable map. The zero value is empty.
type Map[K ~string, V any] struct {
	root *node[K, V]
	size int
}

// A node is a branch if it has children, and otherwise a leaf.
type node[K ~string, V any] struct {
	children *[fanout]*node[K, V]
	entries  []entry[K, V]
}

// newBranch allocates a node and its children together.
func newBranch[K ~string, V any](children [fanout]*node[K, V]) *node[K, V] {
	branch := &struct {
		node[K, V]
		slots [fanout]*node[K, V]
	}{slots: children}
	branch.children = &branch.slots
	return &branch.node
}

type entry[K ~string, V any] struct {
	key   K
	value V
}

func hashOf[K ~string](key K) uint64 { return maphash.String(seed, string(key)) }

func slot(hash uint64, depth int) uint64 { return hash >> (depth * fanoutBits) % fanout }

// Len returns the number of keys.
func (m Map[K, V]) Len() int { return m.size }

// Get returns the value of key, and whether there is one.
func (m Map[K, V]) Get(key K) (value V, ok bool) {
	n, hash := m.root, hashOf(key)
	for depth := 0; n != nil && n.children != nil; depth++ {
		n = n.children[slot(hash, depth)]
	}
	if n != nil {
		for _, e := range n.entries {
			if e.key == key {
				return e.value, true
			}
		}
	}
	return value, false
}

// With returns a map in which key has the value.
func (m Map[K, V]) With(key K, value V) Map[K, V] {
	if _, ok := m.Get(key); !ok {
		m.size++
	}
	m.root = m.root.replace(key, hashOf(key), 0, []entry[K, V]{{key, value}})
	return m
}

// Without returns a map that lacks key.
func (m Map[K, V]) Without(key K) Map[K, V] {
	if _, ok := m.Get(key); ok {
		m.size--
		m.root = m.root.replace(key, hashOf(key), 0, nil)
	}
	return m
}

// replace returns a copy of n with zero or one entries in place of key's. Empty nodes become nil.
func (n *node[K, V]) replace(key K, hash uint64, depth int, with []entry[K, V]) *node[K, V] {
	if n != nil && n.children != nil {
		children, i := *n.children, slot(hash, depth)
		children[i] = children[i].replace(key, hash, depth+1, with)
		if children == [fanout]*node[K, V]{} {
			return nil
		}
		return newBranch(children)
	}
	var old []entry[K, V]
	if n != nil {
		old = n.entries
	}
	entries := append(make([]entry[K, V], 0, len(old)+len(with)), with...)
	for _, e := range old {
		if e.key != key {
			entries = append(entries, e)
		}
	}
	if len(entries) == 0 {
		return nil
	}
	if len(entries) <= leafSize || depth == maxDepth {
		return &node[K, V]{entries: entries}
	}
	var children [fanout]*node[K, V]
	for i, e := range entries {
		hash := hashOf(e.key)
		at := slot(hash, depth)
		children[at] = children[at].replace(e.key, hash, depth+1, entries[i:i+1])
	}
	return newBranch(children)
}

// Values yields the values in no particular order.
func (m Map[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) { m.root.walk(yield) }
}

func (n *node[K, V]) walk(yield func(V) bool) bool {
	if n == nil {
		return true
	}
	for i := 0; n.children != nil && i < fanout; i++ {
		if !n.children[i].walk(yield) {
			return false
		}
	}
	for _, e := range n.entries {
		if !yield(e.value) {
			return false
		}
	}
	return true
}
