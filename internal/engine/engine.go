// Package engine has all that kvtune knows of each inference engine, in a file for each: how it is started, how it
// moves KV in each release, and what its metrics and its log say.
package engine

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
)

// A Name is that of a server together with the way that it moves KV. Saved results hold these.
type Name string

// An Engine describes one. Those that are a connector of another's server leave out what they share with it.
type Engine struct {
	Name  Name
	Title string

	Server    Name   // the engine whose program runs
	connector string // how its kv_connector starts, in lower case

	// Patterns for the command that starts it, for any image that holds it, and for the images whose tags are its releases.
	launchers, images, releaseImages string
	// Variables starts the names of the variables that only its disaggregated workers have.
	Variables string
	flags     map[string]Option
	// Defaults are the values that options have where no flag gives them, for those that a diagnosis compares.
	Defaults map[Option]string
	// RoleWords are its own words for the roles, in lower case.
	RoleWords map[string]unit.Role
	backend   func(Setup) Choice
	// ToNIXL tells a user how to have it move KV through NIXL.
	ToNIXL string

	Transfer
	Port    uint16 // on which it serves, metrics too, unless told otherwise
	Metrics map[string]Series
	// RoleLabel is the label in which its gauges give the worker's role, or "".
	RoleLabel string
	Messages  []Message
	// Sources are the modules of its transfer code, up to the dot before "py" or a function. Any error that they log is quoted.
	Sources []string
}

// All lists the engines.
func All() []*Engine { return []*Engine{&vllm, &vllmPush, &sglang, &lmcache, &tensorRT} }

var unknown = &Engine{}

// Of gives the description of a name. That of an unknown one is empty.
func Of(name Name) *Engine {
	return first(func(e *Engine) bool { return e.Name == name })
}

func first(matches func(*Engine) bool) *Engine {
	if i := slices.IndexFunc(All(), matches); i >= 0 {
		return All()[i]
	}
	return unknown
}

// With gives the engine that a server is under the given kv_connector.
func (n Name) With(connector string) Name {
	for _, e := range All() {
		if e.Server == n && e.connector != "" && strings.HasPrefix(strings.ToLower(connector), e.connector) {
			return e.Name
		}
	}
	return n
}

// patterns holds one regular expression for each engine.
type patterns map[Name]*regexp.Regexp

func compilePatterns(before string, pattern func(*Engine) string, after string) patterns {
	compiled := patterns{}
	for _, e := range All() {
		if pattern(e) != "" {
			compiled[e.Name] = regexp.MustCompile(before + "(?:" + pattern(e) + ")" + after)
		}
	}
	return compiled
}

// find gives the engine whose pattern matches earliest in text, and the indexes of that match.
func (s patterns) find(text string, isLikely func(*Engine) bool) (name Name, at []int) {
	for _, e := range All() {
		if compiled := s[e.Name]; compiled != nil && isLikely(e) {
			if match := compiled.FindStringSubmatchIndex(text); match != nil && (at == nil || match[0] < at[0]) {
				name, at = e.Name, match
			}
		}
	}
	return name, at
}

var (
	launchers     = compilePatterns("", func(e *Engine) string { return e.launchers }, `\b`)
	images        = compilePatterns("", func(e *Engine) string { return e.images }, "")
	releaseImages = compilePatterns(`(?:^|/)`, func(e *Engine) string { return e.releaseImages }, `[:+]v?(\d+\.\d+\.\d+)`)
)

// StartedBy gives the server that a command line starts, and the offsets of the words that name it. Those are nil if it starts none.
func StartedBy(line string) (Name, []int) {
	// Every launcher holds its engine's name, and most lines hold none.
	return launchers.find(line, func(e *Engine) bool { return strings.Contains(line, string(e.Name)) })
}

// InImage gives the server that an image's name shows, or "". It also gives the release, if the tag is one:
// the tags of Dynamo's, llm-d's and LMCache's images are those projects' own releases.
func InImage(image string) (server Name, release string) {
	if server, at := releaseImages.find(image, func(e *Engine) bool { return strings.Contains(image, string(e.Name)) }); at != nil {
		return server, image[at[2]:at[3]]
	}
	server, _ = images.find(strings.ToLower(image), func(*Engine) bool { return image != "" })
	return server, ""
}

// OfVariable gives the server that a variable is for, or "".
func OfVariable(name string) Name {
	return first(func(e *Engine) bool { return e.Variables != "" && strings.HasPrefix(name, e.Variables) }).Server
}
