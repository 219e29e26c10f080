package plan

import (
	"math"
	"math/rand/v2"
	"slices"
)

// A simulation plays a loop out event by event. It shares no formula with the solver.
type simulation struct {
	loop
	random *rand.Rand
	// fixedLengths gives every answer the same length, as a benchmark does. Otherwise lengths are exponential.
	fixedLengths bool

	now                   seconds
	prefillFree, linkFree []seconds
	sent                  int
	travelling            []journey // in order of arrival at decode
	waiting               []journey // for room in a KV cache
	running               [][]float64
	finished              int
	firstTokens           []seconds
}

type journey struct{ start, arrival seconds }

// simulate gives the requests a second and the mean TTFT, leaving out the first fifth as a warm-up.
func simulate(l loop, requests int, fixedLengths bool) (float64, seconds) {
	s := simulation{
		loop: l, random: rand.New(rand.NewPCG(7, 11)), fixedLengths: fixedLengths,
		prefillFree: make([]seconds, l.prefill.servers), linkFree: make([]seconds, l.link.servers),
		running: make([][]float64, l.decode.workers),
	}
	for range l.clients {
		s.send()
	}
	for s.finished < requests/5 {
		s.step()
	}
	warm, warmFinished := s.now, s.finished
	s.firstTokens = nil
	for s.finished < requests {
		s.step()
	}
	var sum seconds
	for _, ttft := range s.firstTokens {
		sum += ttft
	}
	return float64(s.finished-warmFinished) / float64(s.now-warm), sum / seconds(len(s.firstTokens))
}

// send routes a request round robin, first come first served.
func (s *simulation) send() {
	prefill, link := &s.prefillFree[s.sent%s.prefill.servers], &s.linkFree[s.sent%s.link.servers]
	s.sent++
	*prefill = max(*prefill, s.now) + s.prefill.service
	*link = max(*link, *prefill-s.overlap) + s.link.service
	s.travelling = append(s.travelling, journey{s.now, *link})
}

// step moves to the next arrival at decode or the next finished answer.
func (s *simulation) step() {
	next := seconds(math.Inf(1))
	if len(s.travelling) > 0 {
		next = s.travelling[0].arrival
	}
	for _, batch := range s.running {
		if len(batch) > 0 {
			next = min(next, s.now+seconds(slices.Min(batch))*s.decode.answers[len(batch)-1])
		}
	}
	elapsed := next - s.now
	s.now = next
	for worker, batch := range s.running {
		for i := range batch {
			batch[i] -= float64(elapsed / s.decode.answers[len(batch)-1])
		}
		s.running[worker] = slices.DeleteFunc(batch, func(left float64) bool { return left < 1e-7 })
		for range len(batch) - len(s.running[worker]) {
			s.finished++
			s.send()
		}
	}
	for len(s.travelling) > 0 && s.travelling[0].arrival <= s.now {
		s.waiting, s.travelling = append(s.waiting, s.travelling[0]), s.travelling[1:]
	}
	s.admit()
}

// admit starts waiting requests on the emptiest worker, while there is room.
func (s *simulation) admit() {
	for len(s.waiting) > 0 {
		emptiest := 0
		for worker, batch := range s.running {
			if len(batch) < len(s.running[emptiest]) {
				emptiest = worker
			}
		}
		if len(s.running[emptiest]) == len(s.decode.answers) {
			return
		}
		length := 1.0
		if !s.fixedLengths {
			length = s.random.ExpFloat64()
		}
		s.running[emptiest] = append(s.running[emptiest], length)
		s.firstTokens = append(s.firstTokens, s.now-s.waiting[0].start)
		s.waiting = s.waiting[1:]
	}
}
