package logs

import (
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/worker"
)

var (
	ucxHost = re(`\[([^\s\[\]:]+): *\d+ *: *\w+\]`)
	// Other output that lands inside the line starts with a bracket or brings a space.
	wholeVariable = re(`^(UCX_\w+)=([^()\[\]]*(?:\[[\d-]+\][^()\[\]]*)*)$`)
)

// laneConfig gives one more than the number of the first "cfg#" in text, so that zero stands for none.
func laneConfig(text []byte) float64 {
	number, _ := numberAfter(text, "cfg#")
	return number + 1
}

// selfLanes notes the configuration of an agent's connection to itself. The workers of its pool make the same connection,
// and log it under the same number as if it led to another process on the host.
func (s *scanner) selfLanes(line []byte, at int) { s.selfConfig = laneConfig(line[at:]) }

const keptHosts = 16

// ucxVariables reads the list of variables that UCX prints at UCX_LOG_LEVEL=info.
func (s *scanner) ucxVariables(line []byte, at int) {
	if s.costly++; s.costly > unsampledLines {
		return
	}
	_, list, _ := strings.Cut(string(line[at:min(len(line), at+16*messageRadius)]), ": ")
	host := ""
	if match := ucxHost.FindSubmatch(line[max(at-200, 0):at]); match != nil {
		host = string(match[1])
	}
	// Every rank prints the same list.
	if s.lastList == [2]string{host, list} {
		return
	}
	s.lastList = [2]string{host, list}
	config := worker.Worker{Source: s.Source, Line: s.Lines, Origin: worker.Log, Complete: !s.unfinished}
	words := strings.Fields(list)
	for i, word := range words {
		match := wholeVariable.FindStringSubmatch(word)
		// The value before a break may have lost its end, or gained the start of the other output.
		cutNext := i+1 < len(words) && !strings.HasPrefix(words[i+1], "UCX_")
		if match == nil || cutNext || (s.unfinished && i+1 == len(words)) {
			config.Complete = false
			break
		}
		config.SetEnv([]worker.Variable{{Name: match[1], Setting: worker.Setting{Value: match[2], Line: s.Lines}}}, s.redactor)
	}
	switch index := slices.Index(s.hosts, host); {
	case len(config.Variables) == 0:
	case index < 0 && len(s.hosts) < keptHosts:
		s.hosts, s.Configs = append(s.hosts, host), append(s.Configs, config)
	case index >= 0 && (config.Complete || !s.Configs[index].Complete):
		s.Configs[index] = config
	}
}

// longestArguments is well above SGLang's dump of its several hundred arguments.
const longestArguments = 64 * 1024

func (s *scanner) arguments(line []byte, at int) {
	s.started()
	// Every rank and restart repeats the dump, so the first megabyte of different dumps says it all.
	line = line[at:min(len(line), at+longestArguments)]
	if s.argumentBytes <= 16*longestArguments && !s.dumps[string(line)] {
		s.argumentBytes, s.dumps[string(line)] = s.argumentBytes+len(line), true
		s.options.ReadText(strings.ReplaceAll(string(line), "\n", " "), s.Lines, s.redactor)
	}
}

// command reads an echoed command line, and not a message that names a flag as advice.
func (s *scanner) command(line []byte, at int) {
	start := max(at-4*messageRadius, 0)
	if s.costly++; s.costly <= unsampledLines && worker.IsCommand(string(line[start:at])) {
		s.arguments(line, start)
	}
}

func optionAt(option engine.Option, pattern string) func(*scanner, []byte, int) {
	compiled := re(pattern)
	return func(s *scanner, line []byte, at int) {
		if s.costly++; s.costly > unsampledLines {
			return
		}
		if match := compiled.FindSubmatch(near(line, at, 0)); match != nil {
			s.options.SetOption(option, worker.Setting{Value: s.redactor.Text(string(match[1])), Line: s.Lines})
		}
	}
}
