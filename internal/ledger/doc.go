// Package ledger is the record of who holds what, and the tracker that says who is alive.
//
// A [Store] publishes immutable [Snapshot]s. Every change is a transaction ([Store.Update]) that
// yields the next one, and a change that grants something is on disk before anyone sees it. The
// [Tracker] moves pods through their phases, and is the only thing that frees a granted pod.
//
// Nothing reachable from a Snapshot may be changed: copy it, and put the copy in a transaction.
package ledger
