package topology

import (
	"math"
	"slices"
)

const (
	// blendScale is what a need of weight 1 counts for in a blended row.
	blendScale = 1 << 30
	// blendRounds is how often the weights are adjusted.
	blendRounds = 12
	// blendFromNodes is the number of nodes from which blending repays its cost.
	blendFromNodes = 10
)

// A row is one inequality that a set must satisfy: its members' supplies add up to the amount.
type row struct {
	amount int64
	supply []int64 // by position, and at most amount
	// top[k*(n+1)+p] is the most that any k of the first p positions supply. It grows by one k at a time.
	top []int64
}

// bounds holds a row for each need and, with several needs, a weighted sum of them. The sum sees
// what no single row can: that the nodes rich in one resource are not those rich in another.
type bounds struct {
	rows    []row
	needs   int
	nodes   int
	weights []float64
	blended []float64
	sorted  []float64
}

func (b *bounds) reset(needs []Need, ids []int) {
	b.rows, b.needs, b.nodes = b.rows[:0], len(needs), len(ids)
	for _, need := range needs {
		r := b.addRow(need.Amount)
		for at, id := range ids {
			r.supply[at] = min(need.On(id), need.Amount)
		}
	}
}

// addRow reuses the memory of the row that was last in this place.
func (b *bounds) addRow(amount int64) *row {
	b.rows = slices.Grow(b.rows, 1)[:len(b.rows)+1]
	r := &b.rows[len(b.rows)-1]
	r.amount, r.supply, r.top = amount, zeroed(r.supply, b.nodes), zeroed(r.top, b.nodes+1)
	return r
}

func zeroed[T int64 | float64](buffer []T, size int) []T {
	buffer = slices.Grow(buffer[:0], size)[:size]
	clear(buffer)
	return buffer
}

// most returns the most that any size nodes supply, and extends the table to that size.
func (r *row) most(size int) int64 {
	stride := len(r.supply) + 1
	for end := len(r.top); end <= size*stride; end += stride {
		r.top = slices.Grow(r.top, stride)[:end+stride]
		fewer, layer := r.top[end-stride:][:len(r.supply)], r.top[end+1:][:len(r.supply)]
		r.top[end] = 0
		var best int64
		for at, supply := range r.supply {
			best = max(best, fewer[at]+supply)
			layer[at] = best
		}
	}
	return r.top[size*stride+stride-1]
}

// leastSize returns a size below which some need cannot be met.
func (b *bounds) leastSize() int {
	size := 1
	for r := range b.needs {
		for size < b.nodes && b.rows[r].most(size) < b.rows[r].amount {
			size++
		}
	}
	return size
}

// prepareCost is the price of prepare, in steps of a Budget.
func (b *bounds) prepareCost(size int) int {
	steps := (b.needs + 1) * b.nodes * size / 8
	if b.needs >= 2 && b.nodes >= blendFromNodes {
		steps += blendRounds * b.nodes * (b.needs + 4) / 3
	}
	return steps
}

// prepare readies the rows for sets of the size. It reports false if it is already plain that none exists.
func (b *bounds) prepare(size int) bool {
	b.rows = b.rows[:b.needs]
	for r := range b.rows {
		if b.rows[r].most(size) < b.rows[r].amount {
			return false
		}
	}
	if b.needs < 2 || b.nodes < blendFromNodes {
		return true
	}
	blend := b.addBlend(size)
	return blend.most(size) >= blend.amount
}

// reachable reports whether the node at a position and count more below it might supply what is
// lacking. If so, next holds what is lacking once that node is in.
func (b *bounds) reachable(lacking, next []int64, at, count int) bool {
	index := count*(b.nodes+1) + at
	for r := range slices.Backward(b.rows) {
		row := &b.rows[r]
		if next[r] = lacking[r] - row.supply[at]; next[r] > row.top[index] {
			return false
		}
	}
	return true
}

// addBlend adds the weighted row. Any weights give a sound bound. To find tight ones it takes the
// best nodes under the present weights, and shifts weight to the needs that those nodes meet worst.
func (b *bounds) addBlend(size int) *row {
	b.weights = zeroed(b.weights, 2*b.needs)
	weights, tightest := b.weights[:b.needs], b.weights[b.needs:]
	for r := range weights {
		weights[r] = 1 / float64(b.needs)
	}
	least := math.Inf(1)
	for round := 0; round < blendRounds && least >= 1; round++ {
		threshold, reach := b.blend(weights, size)
		if reach < least {
			least = reach
			copy(tightest, weights)
		}
		b.reweigh(weights, threshold, reach)
	}

	blend := b.addRow(0)
	for r, weight := range tightest {
		share := math.Floor(weight * blendScale)
		blend.amount += int64(share)
		perUnit := share / float64(b.rows[r].amount)
		for at, supply := range b.rows[r].supply {
			blend.supply[at] += int64(perUnit*float64(supply)) + 2 // rounds up, beyond any float error
		}
	}
	return blend
}

// blend values each node under the weights. It returns the value of the size-th best node, and the
// sum of the best size nodes, where 1 is just enough.
func (b *bounds) blend(weights []float64, size int) (threshold, reach float64) {
	b.blended = zeroed(b.blended, b.nodes)
	for r, weight := range weights {
		perUnit := weight / float64(b.rows[r].amount)
		for at, supply := range b.rows[r].supply {
			b.blended[at] += perUnit * float64(supply)
		}
	}
	b.sorted = append(b.sorted[:0], b.blended...)
	slices.Sort(b.sorted)
	best := b.sorted[b.nodes-size:]
	for _, value := range best {
		reach += value
	}
	return best[0], reach
}

func (b *bounds) reweigh(weights []float64, threshold, reach float64) {
	var total float64
	for r := range weights {
		var supplied int64
		for at, value := range b.blended {
			if value >= threshold {
				supplied += b.rows[r].supply[at]
			}
		}
		ratio := reach / max(float64(supplied)/float64(b.rows[r].amount), reach/2)
		weights[r] *= max(ratio*ratio, 0.25)
		total += weights[r]
	}
	for r := range weights {
		weights[r] /= total
	}
}
