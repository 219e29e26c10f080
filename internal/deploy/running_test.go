package deploy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestTheRunningWorkersDecideTheStep(t *testing.T) {
	wanted := request(ucxenv.Both(ucxenv.SegmentsOf(unit.MiB)), Rolling)
	saw := func(rx, tx unit.Bytes, after time.Duration) Request {
		r := wanted
		r.Running, r.Found = result.Running{Name: "namespace llm", Workers: 4, SmallestRX: rx, LargestTX: tx}, time.Now().Add(after)
		return r
	}
	for name, c := range map[string]struct {
		earlier        []Request
		now            Request
		wantTX, wantRX string
	}{
		"the first step is live":              {[]Request{wanted}, saw(unit.MiB, 64*unit.KiB, time.Hour), "1m", "1m"},
		"one worker still lacks it":           {[]Request{wanted}, saw(64*unit.KiB, 64*unit.KiB, time.Hour), "64k", "1m"},
		"the result is older than that step":  {[]Request{wanted}, saw(unit.MiB, 64*unit.KiB, -time.Hour), "64k", "1m"},
		"the files lack what the workers had": {nil, saw(unit.MiB, 64*unit.KiB, -time.Hour), "64k", "1m"},
		"an old result after both steps":      {[]Request{request(wanted.Env, Together)}, saw(64*unit.KiB, 8*unit.KiB, -time.Hour), "1m", "1m"},
		"an image sets a larger TX":           {nil, saw(4*unit.MiB, 4*unit.MiB, -time.Hour), "64k", "4m"},
		"RX is raised in the files alone":     {[]Request{request(ucxenv.Both(ucxenv.Set{rx: "1m"}), Together)}, saw(64*unit.KiB, 8*unit.KiB, time.Hour), "64k", "1m"},
	} {
		path := save(t, t.TempDir(), "objects.yaml", fixtures(t)["objects.yaml"])
		inject(t, request(ucxenv.Both(ucxenv.Set{tx: "8k", rx: "64k"}), Together), path)
		for _, r := range c.earlier {
			inject(t, r, path)
		}
		inject(t, c.now, path)
		env := envOf(t, path).Prefill
		assert.Equal(t, [2]string{c.wantTX, c.wantRX}, [2]string{env[tx], env[rx]}, name)
	}
}
