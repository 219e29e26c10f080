package report

import (
	"net/netip"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
)

// An Invitation is what an agent prints once it listens.
type Invitation struct {
	result.Header
	Listen netip.AddrPort `json:"listen"`
	Hosts  []string       `json:"hosts"`           // what a client can give as HOST, the likeliest first
	Token  string         `json:"token,omitempty"` // only if it was generated
	Line   string         `json:"line"`            // to paste on the other node
}

// Serve prints the line to paste, and what running an agent exposes.
func Serve(p *Printer, i Invitation) {
	lead := "On the decode node, run:"
	if i.Token == "" {
		lead = "On the decode node, with the same token, run:"
	}
	p.wrap(plain, "", "Listening on "+i.Listen.String()+". "+lead)
	p.gap()
	p.line(green, "  "+i.Line)
	p.gap()
	if len(i.Hosts) > 1 {
		p.wrap(plain, "", "If KV crosses another network, use its address: "+strings.Join(i.Hosts[1:], ", "))
	}
	p.wrap(plain, "", "UCX's ports have no authentication: while a trial runs, whoever reaches one can read and write "+
		"the memory of that trial's process. It holds no secret, and gives up root where it can.")
}
