package result

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"regexp"

	"github.com/kvtune/kvtune/internal/finding"
)

// dictionary holds the words that most results have, which a record then need not carry.
// Saved logs can be read only with these very bytes, so the file must never change.
//
//go:embed record.dict
var dictionary []byte

// Essentials is the part of a result that env, inject, plan and diagnose read. It shares memory with r.
func (r *Result) Essentials() *Result {
	e := &Result{
		Header: r.Header, Version: r.Version, Time: r.Time, Loopback: r.Loopback, Link: r.Link,
		Engine: r.Engine, Workload: r.Workload, Transfer: r.Transfer, Setup: Setup{Transport: r.Setup.Transport, Memory: r.Setup.Memory},
		Basis: r.Basis, Rate: r.Rate, AgedRate: r.AgedRate, Recommended: r.Recommended, Inconclusive: r.Inconclusive,
		Env: r.Env, Reasons: r.Reasons, NIXL: r.NIXL, BlockSize: r.BlockSize, MemoryCost: r.MemoryCost, Multipath: r.Multipath,
		Findings: []finding.Finding{},
	}
	if t := r.MultipathTrial; t != nil && r.Multipath == nil {
		e.MultipathTrial = new(*t) // it says why multipath is not recommended
		e.MultipathTrial.Candidates = nil
	}
	if r.KV != nil {
		e.KV = &KV{Default: r.KV.Default, Tuned: r.KV.Tuned, Cap: r.KV.Cap}
	}
	for _, c := range r.Candidates {
		if c.Has(Defaults) || c.Has(Base) || c.Has(Pick) || c.Has(Assured) || c.Has(Recommended) {
			e.Candidates = append(e.Candidates, Candidate{Label: c.Label, Marks: c.Marks, Threads: c.Threads, Fresh: c.Fresh, Aged: c.Aged})
		}
	}
	for _, n := range r.Nodes {
		if len(n.Env) > 0 {
			e.Nodes = append(e.Nodes, Node{Rank: n.Rank, Host: n.Host, Role: n.Role, Env: n.Env, Why: n.Why})
		}
	}
	for _, f := range r.Findings {
		// A link's fault that spares this engine's transfer may stop that of another, for which the user then plans.
		if f.Severity == finding.Error || f.ID == finding.PortsBlocked || f.ID == finding.MTUBlackHole {
			e.Findings = append(e.Findings, finding.Finding{ID: f.ID, Severity: f.Severity, Summary: f.Summary, Fix: f.Fix})
		}
	}
	return e
}

// longFraction matches a JSON string whole, or else a number with more decimals than any report shows.
var longFraction = regexp.MustCompile(`("(?:[^"\\]|\\.)*")|(\.0*[1-9]\d{3})\d+`)

func compress(r *Result) ([]byte, error) {
	document, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	zipper, err := zlib.NewWriterLevelDict(&packed, zlib.BestCompression, dictionary)
	if err != nil {
		return nil, err
	}
	_, err = zipper.Write(longFraction.ReplaceAll(document, []byte("$1$2")))
	err = errors.Join(err, zipper.Close())
	return packed.Bytes(), err
}

// decompress gives up one byte past MaxFileSize. The first release wrote gzip.
func decompress(packed []byte) ([]byte, error) {
	unzipper, err := zlib.NewReaderDict(bytes.NewReader(packed), dictionary)
	if errors.Is(err, zlib.ErrHeader) {
		unzipper, err = gzip.NewReader(bytes.NewReader(packed))
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(unzipper, int64(MaxFileSize)+1))
}
