package tune

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALargeLeadWithinTheNoiseIsNotCalledNoEffect(t *testing.T) {
	for _, c := range []struct {
		ratio, noise float64
		rounds       int
		want         string
	}{
		{3.92, 0.7, 2, "runs too few or too noisy to tell (3.92x)"},
		{0.37, 0.7, 2, "runs too few or too noisy to tell (0.37x)"},
		{1.3, 0.02, 1, "runs too few or too noisy to tell (1.30x)"},
		{3.92, 0.02, 2, "faster (3.92x), but 8 threads was taken"},
		{0.37, 0.02, 2, "slower (0.37x)"},
		{1.03, 0.02, 2, "no effect beyond noise (1.03x)"},
	} {
		var l leads
		for range c.rounds {
			l = append(l, math.Log(c.ratio))
		}
		assert.Equal(t, c.want, describeLead(l, c.noise, knob{}, "8 threads"))
	}
}
