package berth

import "github.com/berth/berth/internal/commit"

// CommitterOf lets a test act in the middle of a plan.
func CommitterOf(n *Node) *commit.Committer { return n.committer }
