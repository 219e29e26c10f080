package plan

import "sort"

// A station serves each request in the same time, on one of several servers.
type station struct {
	servers int
	service seconds
}

func (s station) capacity() float64 { return float64(s.servers) / float64(s.service) }

// A pool is decode workers that share their requests evenly.
type pool struct {
	workers int
	// answers[i] is how long an answer takes in a batch of i+1. Requests past the last batch wait for room.
	answers []seconds
}

// rate is the requests a second of all workers, each with a batch of the given size.
func (p pool) rate(batch int) float64 {
	if batch == 0 {
		return 0
	}
	return float64(p.workers*batch) / float64(p.answers[batch-1])
}

// serve solves a closed loop of so many requests, each of which spends a fixed delay outside the pool and then gets its
// answer. It gives the rate at which they finish, and how many of them wait for room in a batch.
func (p pool) serve(requests float64, delay seconds) (rate, waiting float64) {
	// By Little's law, the pool and the delay together hold this many requests when each worker has the given batch.
	holds := func(batch int) float64 { return float64(p.workers*batch) + p.rate(batch)*float64(delay) }
	full := len(p.answers)
	if excess := requests - holds(full); excess >= 0 {
		return p.rate(full), excess
	}
	below := sort.Search(full, func(batch int) bool { return holds(batch+1) > requests })
	share := (requests - holds(below)) / (holds(below+1) - holds(below))
	return p.rate(below) + share*(p.rate(below+1)-p.rate(below)), 0
}

// A loop is clients that each send their next request as soon as the last is answered.
type loop struct {
	clients       int
	prefill, link station
	overlap       seconds // the part of a request's transfer that passes while it is still in prefill
	decode        pool
}

// A steadyState is the means of a loop that has settled.
type steadyState struct {
	rate  float64 // requests a second
	queue seconds // for prefill and the link
	room  seconds // for room in decode's KV cache
}

// solve finds the steady state. In a series of stations with constant service times, requests queue only at the
// bottleneck: they leave it evenly spaced, so the other stations only add their service time.
func (l loop) solve() steadyState {
	unloaded := l.prefill.service + l.link.service - l.overlap
	atPrefill := queueAt(l.prefill, unloaded, l.decode, l.clients)
	atLink := queueAt(l.link, unloaded, l.decode, l.clients)
	bottleneck := atPrefill
	if atLink.queue > atPrefill.queue {
		bottleneck = atLink
	}
	bottleneck.rate = min(atPrefill.rate, atLink.rate)
	return bottleneck
}

// negligible is the probability, relative to that of the likeliest state, below which states are left out.
const negligible = 1e-13

// queueAt solves a closed loop of one station and a pool. unloaded is the time that a request takes to reach the pool
// if it never waits.
//
// The station's service time is constant, but a closed form exists only for exponential times, which queue twice as
// long. So each request is modelled as two halves, each with an exponential time of half the mean, and the number of
// halves at the station is solved exactly as a birth-death chain. The loop has 2*clients-1 halves, so that an arriving
// half can find only those of other clients ahead of it. The result is exact for one client and at saturation, and
// tends to the M/D/1 formula as clients grow. The chain is a product-form network, so making any part faster never
// lowers the rate.
func queueAt(s station, unloaded seconds, decode pool, clients int) steadyState {
	if clients <= s.servers {
		rate, waiting := decode.serve(float64(clients), unloaded)
		return steadyState{rate: rate, room: seconds(waiting / rate)}
	}
	halves, half := 2*clients-1, s.service/2
	// One half is left out of the chain. Its time at the station is added to the cycle at the end.
	turn := half / seconds(s.servers)
	delay := unloaded - half - turn

	// arriving is the rate at which halves reach the station while it holds so many.
	arriving := func(held int) (rate float64, room seconds) {
		away := float64(halves - held)
		requests := (away + 1) / 2
		served, waiting := decode.serve(requests, delay)
		return served * away / requests, seconds(waiting / served)
	}
	leaving := func(held int) float64 { return float64(min(held, s.servers)) / float64(half) }

	var total, rate, queued, room float64
	add := func(held int, weight, arrivals float64, wait seconds) {
		total += weight
		rate += weight * arrivals
		queued += weight * float64(max(held-s.servers, 0))
		room += weight * arrivals * float64(wait)
	}
	// The distribution has one peak, so the sums walk outwards from it and stop early.
	peak := sort.Search(halves, func(held int) bool {
		arrivals, _ := arriving(held)
		return arrivals <= leaving(held+1)
	})
	for held, weight := peak, 1.0; held <= halves && weight > 0; held++ {
		arrivals, wait := arriving(held)
		add(held, weight, arrivals, wait)
		if weight < negligible {
			break
		}
		weight *= arrivals / leaving(held+1)
	}
	for held, weight := peak-1, 1.0; held >= 0 && weight >= negligible; held-- {
		arrivals, wait := arriving(held)
		weight *= leaving(held+1) / arrivals
		add(held, weight, arrivals, wait)
	}
	cycle := float64(halves)*total/rate + float64(turn)
	return steadyState{rate: float64(clients) / cycle, queue: seconds(queued / rate), room: seconds(room / rate)}
}
