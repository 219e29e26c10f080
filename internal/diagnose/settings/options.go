package settings

import (
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/deploy/script"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
)

// An Option is a setting of the engine or router. One name stands for the flag, the JSON key and the logged field.
type Option string

// The options that rules read.
const (
	Connector        Option = "kv_connector"
	KVRole           Option = "kv_role"
	BufferDevice     Option = "kv_buffer_device"
	NIXLBackends     Option = "backends"
	Mode             Option = "disaggregation_mode"
	Backend          Option = "disaggregation_transfer_backend"
	IBDevice         Option = "disaggregation_ib_device"
	PageSize         Option = "page_size"
	TP               Option = "tensor_parallel_size"
	DType            Option = "dtype"
	KVDType          Option = "kv_cache_dtype"
	AttentionBackend Option = "attention_backend"
	Version          Option = "version"
	Policy           Option = "policy"
	PrefillPolicy    Option = "prefill_policy"
	// Launcher is the program on the command line. Only a sheet that has it holds a whole command.
	Launcher Option = "launcher"
)

var spellings = func() map[string]Option {
	names := map[string]Option{"tp": TP, "tp_size": TP}
	for _, option := range []Option{
		Connector, KVRole, BufferDevice, NIXLBackends, Mode, Backend, IBDevice, PageSize, TP, DType,
		KVDType, AttentionBackend, Policy, PrefillPolicy,
	} {
		names[string(option)] = option
	}
	return names
}()

const launchers = `vllm\.entrypoints[\w.]*|vllm\s+serve|sglang\.launch_server|sglang\s+serve|dynamo\.(?:vllm|sglang)|sglang_router[\w.]*|smg\s+launch`

var (
	launchLine = regexp.MustCompile(`(?m)^[^#\n]*?\b(` + launchers + `)\b`)
	// A name as a flag, a JSON key or a Python field, and what parts it from its value.
	optionName = regexp.MustCompile(`(?:^|[\s,({'"])(?:--?(?:[\w-]+\.)*([a-z][\w-]*)(?:=|(?:\s|\\\n)+|['"], *)|([a-z]\w*)\\*['"]?(?:=|: *))`)
	// Of a list, the first item; of a URL, the scheme.
	optionValue = regexp.MustCompile(`^[\\'"\[ ]*([\w.]+(?:[:-]\d+)?)`)
	secretValue = regexp.MustCompile(`^[\\'"\[]*[^-\s'",\\][^\s'",\\]{0,500}`)
	commentLine = regexp.MustCompile(`(?m)^[ \t]*#.*$`)
)

// ScanOptions finds options in a command line, a script or an engine's dump of its arguments.
// Text starts at the given line; with 0, no line is recorded.
func (s *Sheet) ScanOptions(text string, line int, r *redact.Redactor) {
	text = commentLine.ReplaceAllString(text, "")
	counted := 0
	set := func(option Option, value string, at int) {
		if line > 0 && at > counted {
			line, counted = line+strings.Count(text[counted:at], "\n"), at
		}
		s.SetOption(option, Setting{Value: r.Text(value), Line: line})
	}
	if match := launchLine.FindStringSubmatch(text); match != nil {
		s.SetOption(Launcher, Setting{Value: strings.Join(strings.Fields(match[1]), " ")})
		if s.Engine = SGLang; strings.Contains(match[1], VLLM) {
			s.Engine = VLLM
		}
		// Without its flag the backend is Mooncake, unless the flag is only out of sight.
		_, given := s.Options[Backend]
		if !given && s.Engine == SGLang && script.MayHideFlags(argumentsOf(text)) {
			s.SetOption(Backend, Setting{Opaque: true})
		}
	}
	for at := 0; ; {
		match := optionName.FindStringSubmatchIndex(text[at:])
		if match == nil {
			return
		}
		start, end := max(match[2], match[4]), max(match[3], match[5])
		name, rest := strings.ReplaceAll(text[at+start:at+end], "-", "_"), text[at+match[1]:]
		if redact.IsSecretName(name) {
			r.Learn(strings.TrimLeft(secretValue.FindString(rest), `\'"[`))
		}
		if option, wanted := spellings[name]; wanted {
			value := optionValue.FindStringSubmatch(rest)
			switch {
			case value != nil && value[1] != "None" && (value[1] != "null" || option == Mode) && !s.keeps(option, value[1]):
				set(option, value[1], at+start)
			case strings.HasPrefix(strings.TrimLeft(rest, `'"\`), "$"):
				s.SetOption(option, Setting{Opaque: true})
			}
		}
		at += end // the separator may be what leads the next name
	}
}

// argumentsOf gives the rest of the command that launchLine finds in text, as one line.
func argumentsOf(text string) string {
	rest := text[launchLine.FindStringIndex(text)[1]:]
	arguments, _, _ := strings.Cut(strings.ReplaceAll(rest, "\\\n", " "), "\n")
	return arguments
}

// keeps reports whether the present value outranks a later one: of the connectors inside a MultiConnector, NIXL's counts.
func (s *Sheet) keeps(option Option, later string) bool {
	return option == Connector && strings.HasPrefix(s.Options[Connector].Value, "Nixl") && !strings.HasPrefix(later, "Nixl")
}

// SetOption records an option.
func (s *Sheet) SetOption(option Option, setting Setting) {
	if s.Options == nil {
		s.Options = map[Option]Setting{}
	}
	s.Options[option] = setting
	switch option {
	case Connector, BufferDevice:
		s.Engine = VLLM
	case Backend:
		s.Engine = SGLang
	}
}

// Option gives an option's value in lower case, or "".
func (s *Sheet) Option(option Option) string { return strings.ToLower(s.Options[option].Value) }

// QuoteOption shows an option, or its absence.
func (s *Sheet) QuoteOption(option Option) finding.Evidence {
	setting, ok := s.Options[option]
	if !ok {
		return finding.Evidence{Source: s.Source, Text: string(option) + " is not set"}
	}
	return finding.Evidence{Source: s.Source, Line: setting.Line, Text: string(option) + "=" + setting.Value}
}

// Role is the role that the options give the worker, or "".
func (s *Sheet) Role() unit.Role {
	switch {
	case s.Option(Mode) == "prefill", s.Option(KVRole) == "kv_producer":
		return unit.Prefill
	case s.Option(Mode) == "decode", s.Option(KVRole) == "kv_consumer":
		return unit.Decode
	}
	return ""
}

// IsCommand reports whether text starts an engine or a router.
func IsCommand(text string) bool { return launchLine.MatchString(text) }
