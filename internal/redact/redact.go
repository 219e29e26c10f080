// Package redact keeps secrets and control characters out of what kvtune quotes.
//
// The first defence lies elsewhere: collectors keep only the variables, flags and parts of lines that rules read.
package redact

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kvtune/kvtune/internal/finding"
)

// Mask stands for a secret.
const Mask = "[redacted]"

const (
	secretWords = `token|secret|passw(?:or)?d|passphrase|credentials?|authorization|signature|cookie|(?:api|access|account|private|secret)[_-]?key|_pwd`
	// Shorter values, such as "1" or "true", would blank out ordinary words.
	shortestSecret = 6
	longestQuote   = 400
)

var (
	secretName = regexp.MustCompile(`(?i)(?:` + secretWords + `|(?:^|_)(?:key|pass|pw|auth|pat))(?:$|_)`)
	// Each form keeps its first group and loses the rest.
	secretForms = []*regexp.Regexp{
		// People leave a password's @ and / unescaped, so all goes up to the last @.
		regexp.MustCompile(`(://)[^\s'"]+@`),
		regexp.MustCompile(`(://[^\s?'"]+\?)[^\s'"]+`),
		regexp.MustCompile(`(?i)(\b(?:bearer|basic) +)[\w.~+/=-]{6,}`),
		// SGLang's "#token: 4096" is a count.
		regexp.MustCompile(`(?i)((?:^|[^#\w-])[\w-]*(?:` + secretWords + `|_key)\\?['"]?(?:=|: ?)\[?)(?:\\?"[^"]*"?|'[^']*'?|[^\s,;]{6,})`),
		regexp.MustCompile(`(?i)(--[\w-]*(?:` + secretWords + `)(?: +|\\?['"], *\\?['"]))\S+`), // also as items of a list
		regexp.MustCompile(`()\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|nvapi-|xox[abp]-|AKIA|ASIA|eyJ)[\w.-]{12,}`),
	}
)

// IsSecretName reports whether a variable's name says that its value is a secret.
func IsSecretName(name string) bool { return secretName.MatchString(name) }

// HoldsSecret reports whether text has the form of a secret, or of something that carries one.
func HoldsSecret(text string) bool {
	return slices.ContainsFunc(secretForms, func(form *regexp.Regexp) bool { return form.MatchString(text) })
}

var secretSign = regexp.MustCompile(`(?i)(?:` + secretWords + `|key|pass|pw|auth|login|user|cred)(?:$|[^a-z])|(?:^|\s)-[pu]|\w:\S+@|[a-z0-9+_]{20}`)

// MayHoldSecret is HoldsSecret, and also true at any sign of one: a word for it, a flag that takes one, or a long run of letters and digits.
func MayHoldSecret(text string) bool { return secretSign.MatchString(text) || HoldsSecret(text) }

// A Redactor removes secrets by their form, and by their value once it has learnt them. The zero value is ready.
type Redactor struct{ known []string }

// Learn makes r remove a value wherever it turns up.
func (r *Redactor) Learn(secret string) {
	if len(secret) >= shortestSecret && len(r.known) < 1000 && !slices.Contains(r.known, secret) {
		r.known = append(r.known, secret)
		// The longest goes first, or a secret that holds another would be left in part.
		slices.SortFunc(r.known, func(a, b string) int { return len(b) - len(a) })
	}
}

// Known lists what r has learnt, for another Redactor.
func (r *Redactor) Known() []string { return slices.Clone(r.known) }

// Clone gives a Redactor that knows what r does, for another goroutine to teach.
func (r *Redactor) Clone() *Redactor { return &Redactor{known: r.Known()} }

// Text makes one short, printable line without secrets.
func (r *Redactor) Text(text string) string {
	for _, secret := range r.known {
		text = strings.ReplaceAll(text, secret, Mask)
	}
	// The forms are matched on a bounded text, which is longer than what is kept so that no secret is cut in two first.
	text = text[:min(len(text), 8*longestQuote)]
	for _, form := range secretForms {
		text = form.ReplaceAllString(text, "${1}"+Mask)
	}
	text = finding.Printable(strings.ToValidUTF8(text, string(utf8.RuneError)))
	if len(text) > longestQuote {
		text = strings.ToValidUTF8(text[:longestQuote], "") + "..."
	}
	return text
}

// URL names an address without its user, query and fragment, and without a path that could be a token.
func URL(address *url.URL) string {
	path := address.Path
	if path != "" && path != "/" && path != "/metrics" && path != "/federate" {
		path = "/..."
	}
	return finding.Printable(address.Scheme + "://" + address.Host + path)
}
