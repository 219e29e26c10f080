package worker

import (
	"cmp"
	"regexp"
	"sort"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/shell"
)

// hiddenFlags marks a command that may get more flags than it shows, from a variable or a config file.
const hiddenFlags engine.Option = "hidden_flags"

var (
	// An option's name as a flag, a JSON key or a Python field, with the separator that follows it.
	optionName = regexp.MustCompile(`(?:^|[\s,({'"])(?:--?((?:[\w-]+\.)*[a-z][\w-]*)\+?(?:=|(?:\s|\\\n)+|['"], *|$)|([a-z]\w*)\\*['"]?(?:=|: *))`)
	// A list, a default for a variable, or a word.
	optionValue = regexp.MustCompile(`^[\\'" ]*(?:\[([^\]]{0,200})\]|\$\{\w+:?[-=]['"]?([^${}\s'"]+)['"]?\}|((?:-\d|[^-\s'",\\)\]}])[^\s'",\\)\]}]{0,500}))`)
	pairList    = regexp.MustCompile(`^[\\'" ]*([^\s'"\\]{1,500})`)
	listItem    = regexp.MustCompile(`[\w.$:-]+`)
	positional  = regexp.MustCompile(`^(?:\s|\\\n)+[^-\s]`)
	roleSwitch  = regexp.MustCompile(`^is[-_](prefill|decode)[-_]worker$`) // of older Dynamo
	secretValue = regexp.MustCompile(`^[\\'"\[]*[^-\s'",\\][^\s'",\\]{0,500}`)
	commentLine = regexp.MustCompile(`(?m)^[ \t]*#.*$`)
)

// ReadCommand takes the options from the words of a command line.
func (w *Worker) ReadCommand(words []Setting, r Redactor) {
	var line strings.Builder
	ends := make([]int, len(words))
	for i, word := range words {
		line.WriteString(strings.ReplaceAll(word.Value, "\n", " ") + " ")
		ends[i] = line.Len()
	}
	w.scan(line.String(), func(offset int) Setting { return words[sort.SearchInts(ends, offset+1)] }, r)
	if i := laterModel(Texts(words)); i >= 0 && !w.Has(engine.Model) {
		if model, given := valueOf(engine.Model, words[i].Value); given {
			model.File, model.Line = words[i].File, words[i].Line
			w.SetOption(engine.Model, w.redacted(model, r))
		}
	}
}

var modelWord, programWord = regexp.MustCompile(`^[\w./$-]\S*/|^\$`), regexp.MustCompile(`^-|/bin/|\.(?:sh|py|ya?ml|json)$`)

// laterModel finds a model that stands alone among the arguments of a server, or of an engine's image. It is -1 if there is none.
func laterModel(words []string) int {
	started, isValue := false, false
	for i, word := range words {
		switch {
		case !started:
			server, _ := engine.InImage(word)
			started = word == "serve" || (server != "" && strings.Contains(word, "/") && !strings.Contains(word, "=") && !programWord.MatchString(word))
		case strings.HasPrefix(word, "-"):
			isValue = !strings.Contains(word, "=")
		case !isValue && modelWord.MatchString(word) && !programWord.MatchString(word):
			return i
		default:
			isValue = isValue && strings.HasPrefix(words[i-1], "--served") // it takes several names
		}
	}
	return -1
}

// ReadText finds options in any text, such as an engine's dump of its arguments. It starts at the given line, or has none with 0.
func (w *Worker) ReadText(text string, line int, r Redactor) {
	text, counted := commentLine.ReplaceAllString(text, ""), 0
	w.scan(text, func(offset int) Setting {
		if line > 0 && offset > counted {
			line, counted = line+strings.Count(text[counted:offset], "\n"), offset
		}
		return Setting{Line: line}
	}, r)
}

func (w *Worker) scan(text string, placeOf func(offset int) Setting, r Redactor) {
	set := func(option engine.Option, value Setting, offset int) {
		at := placeOf(offset)
		value.File, value.Line, value.Unknown = at.File, at.Line, value.Unknown || (at.Unknown && option.SizesKV())
		w.SetOption(option, w.redacted(value, r))
	}
	server, launcher := engine.StartedBy(text)
	modelAt := -1
	if launcher != nil {
		w.Engine = server
		set(engine.Launcher, Setting{Value: strings.Join(strings.Fields(text[launcher[0]:launcher[1]]), " ")}, launcher[0])
		arguments, _, _ := strings.Cut(strings.ReplaceAll(text[launcher[1]:], "\\\n", " "), "\n")
		if shell.MayHideFlags(arguments) {
			w.SetOption(hiddenFlags, Setting{Unknown: true})
		}
		if lead := positional.FindString(text[launcher[1]:]); lead != "" {
			modelAt = launcher[1] + len(lead) - 1
		}
	}
	inCommand, inParameters := false, false // whether a flag has been seen, and whether the scan is in NIXL's parameters; other flags have a num_threads too
	for at := 0; ; {
		match := optionName.FindStringSubmatchIndex(text[at:])
		if modelAt >= 0 && (match == nil || at+match[1] > modelAt) {
			if value, given := valueOf(engine.Model, text[modelAt:]); given {
				set(engine.Model, value, modelAt)
			}
			modelAt = -1
		}
		if match == nil {
			return
		}
		start, end, isFlag := at+max(match[2], match[4]), at+max(match[3], match[5]), match[2] >= 0
		name, rest := text[start:end], text[at+match[1]:]
		if r != NoRedaction && redact.IsSecretName(strings.ReplaceAll(name[strings.LastIndexByte(name, '.')+1:], "-", "_")) {
			r.Learn(strings.TrimLeft(secretValue.FindString(rest), `\'"[`))
		}
		inParameters = strings.Contains(name, engine.VLLMExtraConfig) || (inParameters && !isFlag)
		inCommand = inCommand || (isFlag && strings.HasPrefix(text[max(start-2, 0):], "--"))
		// The keys in a flag's JSON are those of a draft model, or of another connector.
		isNested := (inCommand && !isFlag) || inParameters || strings.Contains(name, "speculative")
		switch role, option := roleSwitch.FindStringSubmatch(name), OptionOf(name); {
		case role != nil && isFlag:
			set(engine.Mode, Setting{Value: role[1]}, start)
		case option == "", isNested && inCommand && option.SizesKV(), !inParameters && option.IsNIXLParameter():
		default:
			if value, given := valueOf(option, rest); given && !w.keeps(option, value, isFlag) {
				set(option, value, start)
			}
		}
		at = end // the separator may also be the start of the next match
	}
}

// OptionOf reads a name that may have those of its parents before it, with dots.
func OptionOf(name string) engine.Option {
	parts := strings.Split(name, ".")
	if option := engine.OptionNamed(strings.Join(parts[max(len(parts)-2, 0):], ".")); option != "" || len(parts) == 1 {
		return option
	}
	// A model under another key is a draft model, or a label.
	if option := engine.OptionNamed(parts[len(parts)-1]); option != engine.Model {
		return option
	}
	return ""
}

// valueOf reads the value that text starts with.
func valueOf(option engine.Option, text string) (value Setting, given bool) {
	match := optionValue.FindStringSubmatch(text)
	if match == nil {
		match = make([]string, 4)
	}
	value.Value = cmp.Or(strings.Join(listItem.FindAllString(match[1], -1), ","), match[2], match[3])
	if pairs := pairList.FindStringSubmatch(text); pairs != nil && option == engine.EngineConfig {
		value.Value = pairs[1]
	}
	switch {
	case value.Value == "None", value.Value == "null" && option != engine.Mode:
		return value, false
	case option.IsSwitch() && match[3] != "" && strings.Trim(match[3], "0123456789") == "": // SGLang's --ep is a size
		return value, false
	case option.IsSwitch() && !strings.EqualFold(value.Value, "false"):
		return Setting{Value: "true"}, true
	case option == engine.ConnectorConfig, computed.MatchString(value.Value):
		return Setting{Unknown: true}, true
	}
	value.Unknown = match[2] != ""
	return value, value.Value != ""
}

// keeps reports whether an option's present value is kept in spite of a later one.
func (w *Worker) keeps(option engine.Option, later Setting, isFlag bool) bool {
	if option == engine.Connector { // of the connectors inside a MultiConnector, NIXL's counts
		return strings.HasPrefix(w.Option(option), "nixl") && !strings.HasPrefix(strings.ToLower(later.Value), "nixl")
	}
	return option == engine.Model && w.Option(option) != "" && (!isFlag || later.Unknown)
}

// SetOption records an option.
func (w *Worker) SetOption(option engine.Option, setting Setting) {
	if w.Options == nil {
		w.Options = map[engine.Option]Setting{}
	}
	if w.Options[option] = setting; !w.Has(engine.Launcher) {
		w.Engine = cmp.Or(option.Server(), w.Engine)
	}
}
