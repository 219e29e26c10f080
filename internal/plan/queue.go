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

// serve takes requests that are in the pool or in a plain delay before it. It gives the rate at which they finish, and
// how many of them wait for room.
func (p pool) serve(requests float64, delay seconds) (rate, waiting float64) {
	// By Little's law, this many are in both parts when each worker has the given batch.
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

// A flow is the steady state of a loop, in means.
type flow struct {
	rate  float64 // requests a second
	queue seconds // for prefill and the link
	room  seconds // for room in decode's KV cache
}

// solve uses that in a line of stations with constant times, requests queue only at the narrowest: it spaces them
// out for the others, which are then plain delays.
func (l loop) solve() flow {
	alone := l.prefill.service + l.link.service - l.overlap
	atPrefill := queueAt(l.prefill, alone, l.decode, l.clients)
	atLink := queueAt(l.link, alone, l.decode, l.clients)
	narrowest := atPrefill
	if atLink.queue > atPrefill.queue {
		narrowest = atLink
	}
	narrowest.rate = min(atPrefill.rate, atLink.rate)
	return narrowest
}

// negligible is the probability, relative to that of the likeliest state, below which states are left out.
const negligible = 1e-13

// queueAt solves a loop of one station and a pool. A request that never waits takes the time alone to reach the pool.
//
// Only exponential times give a closed form, and constant ones queue half as much. So each request is cut into two
// halves with exponential times, and the birth-death chain of the halves at the station is solved exactly. With one
// half fewer than twice the clients, an arriving half finds just the other clients' halves ahead of it. The result is
// exact for one client and at saturation, and tends to the M/D/1 formula as clients grow. Since the chain is a
// product-form network, no faster part can lower its rate.
func queueAt(s station, alone seconds, decode pool, clients int) flow {
	if clients <= s.servers {
		rate, waiting := decode.serve(float64(clients), alone)
		return flow{rate: rate, room: seconds(waiting / rate)}
	}
	halves, half := 2*clients-1, s.service/2
	// The missing half's turn at the station is added to the cycle afterwards.
	turn := half / seconds(s.servers)
	delay := alone - half - turn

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
	return flow{rate: float64(clients) / cycle, queue: seconds(queued / rate), room: seconds(room / rate)}
}
