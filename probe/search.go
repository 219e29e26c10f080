package probe

import "slices"

// confirmations is how many more times the size just above the answer is tried, in case it was lost by chance.
const confirmations = 3

// largestPassing finds the largest size from low, which is taken to pass, up to high. Each call of try is given
// up to width sizes, and names the largest of them that passed, or 0. A size that passes proves all below it.
func largestPassing(low, high Bytes, width int, try func(sizes []Bytes) (Bytes, error)) (Bytes, error) {
	failed := high + 1
	for sizes := []Bytes{high}; low < high; sizes = between(low, failed, width) {
		confirming := len(sizes) == 0
		if confirming {
			sizes = slices.Repeat([]Bytes{failed}, confirmations)
		}
		passed, err := try(sizes)
		if err != nil {
			return 0, err
		}
		if confirming && passed == 0 {
			break
		}
		if low = max(low, passed); low >= failed {
			failed = high + 1
		}
		if i := slices.IndexFunc(sizes, func(size Bytes) bool { return size > low }); i >= 0 {
			failed = sizes[i]
		}
	}
	return low, nil
}

// between spreads at most count rising sizes evenly, strictly between low and high.
func between(low, high Bytes, count int) []Bytes {
	sizes := make([]Bytes, min(Bytes(count), high-low-1))
	for i := range sizes {
		sizes[i] = low + (high-low)*Bytes(i+1)/Bytes(len(sizes)+1)
	}
	return sizes
}
