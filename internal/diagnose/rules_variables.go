package diagnose

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

var (
	// Images and build scripts set these. UCX warns about them, and nothing is wrong.
	buildVariable = regexp.MustCompile(`^UCX_(?:\w+_)?(?:HOME|DIR|ROOT|PATH|PREFIX|VERSION|VER|REF|TAG|BRANCH|COMMIT|REPO|URL|LIBS?|INCLUDE)$`)
	// The tested releases are built without these modules, so the catalogue lacks their options.
	otherModule = regexp.MustCompile(`^UCX_(?:ROCM|GDR_COPY|ZE|GAUDI|KNEM|XPMEM|UGNI|STATS|RC_GDA|EFA)_`)
	// UCX reads these only if it opens such a transport.
	rdmaVariable   = regexp.MustCompile(`^UCX_(?:IB|RC|DC|UD|GGA|SRD|RDMA_CM)_`)
	unusedVariable = regexp.MustCompile(`(UCX_\w+)(?: \(maybe[^)]*\))?`)
)

func switchedOn(config *worker.Worker, name string) bool {
	value, _ := config.Value(name)
	return ucxenv.Set{name: value}.IsOn(name) || strings.EqualFold(value, "try")
}

func switchedOff(config *worker.Worker, name string) bool {
	value, _ := config.Value(name)
	return ucxenv.Set{name: value}.IsOff(name)
}

// unusedByUCX gives the variables that UCX itself said it did not read, with the line that says so.
func (f *Facts) unusedByUCX() map[string]finding.Evidence {
	unused := map[string]finding.Evidence{}
	for _, event := range f.events(logs.UnusedVariables) {
		for _, match := range unusedVariable.FindAllStringSubmatch(event.Value(0), -1) {
			unused[match[1]] = event.At
		}
	}
	return unused
}

// mostNames bounds the search for nearest names.
const mostNames = 64

func (f *Facts) checkNames() findingList {
	var found findingList
	unused, names, configs := f.unusedByUCX(), f.VariableNames(), f.configs()
	for name := range unused {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		warned, wasUnused := unused[name]
		reads, asked := false, false
		if f.Library != nil {
			reads, asked = f.Library.Reads[name]
		}
		setBy := filtered(configs, func(s *worker.Worker) bool { _, ok := s.Variables[name]; return ok })
		loggedAsRead := slices.ContainsFunc(setBy, func(s *worker.Worker) bool { return s.Origin == worker.Log })
		if !strings.HasPrefix(strings.ToUpper(name), "UCX_") || buildVariable.MatchString(name) || reads || loggedAsRead || len(found) == mostNames {
			continue
		}
		evidence := quoted(warned)
		for _, config := range setBy {
			evidence = append(evidence, config.Quote(name))
		}
		switch exists := ucxenv.IsOption(name) || otherModule.MatchString(name); {
		case exists && (wasUnused || (asked && !rdmaVariable.MatchString(name) && !strings.HasPrefix(name, "UCX_CUDA_") && !otherModule.MatchString(name))):
			found.add(finding.Note, evidence, "%s is an option, but of a release or a transport that this UCX lacks or does not use.", name)
		case !exists:
			found = append(found, draft{Finding: unknownName(name, evidence, setBy, asked || wasUnused)})
		}
	}
	return found
}

func unknownName(name string, evidence []finding.Evidence, setBy []*worker.Worker, certain bool) finding.Finding {
	unknown := finding.Finding{
		Evidence: evidence, Summary: name + " is no UCX option, so it does nothing.",
		Fix: "Correct or remove what UCX does not read.", Commands: []string{"unset " + shell.Quote(name)},
	}
	nearest := ucxenv.NearestOption(name)
	unknown.Severity = warningIf(nearest != "" || strings.HasPrefix(name, "UCX_TCP_"))
	switch {
	case nearest != "":
		unknown.Summary = name + " is no UCX option, so it does nothing; " + nearest + " is the nearest name."
		if len(setBy) > 0 && ucxenv.CheckValue(nearest, setBy[0].Variables[name].Value) == nil && !setBy[0].Variables[name].Unknown {
			unknown.Commands = append(unknown.Commands, shell.ExportLines(ucxenv.Set{nearest: setBy[0].Variables[name].Value})...)
		}
	case !certain && unknown.Severity == finding.Note:
		unknown.Summary = name + " is an option of no UCX release that kvtune knows."
		unknown.Fix, unknown.Commands = "If yours is newer, --ucx-lib asks it.", nil
	}
	return unknown
}

// misspeltSize matches the sizes that people write and UCX refuses, such as 1MiB and "256 k".
var misspeltSize = regexp.MustCompile(`(?i)^["']?(\d+) ?([kmg])i?b?["']?$`)

func (f *Facts) checkValues() findingList {
	var found findingList
	var invalidNames []string // one for each of the first findings
	for _, config := range f.configs() {
		for _, name := range config.Names() {
			value, known := config.Value(name)
			problem, stops := valueProblem(name, value)
			if !known || problem == "" {
				continue
			}
			invalidNames = append(invalidNames, name)
			invalid := found.add(errorIf(stops && !f.kvMoves() && !rdmaVariable.MatchString(name)), quoted(config.Quote(name)), "%s.", problem)
			invalid.Fix, invalid.Commands = "Correct or remove the value.", []string{"unset " + shell.Quote(name)}
			if slip := misspeltSize.FindStringSubmatch(value); slip != nil && ucxenv.CheckValue(name, slip[1]+slip[2]) == nil {
				invalid.Commands = shell.ExportLines(ucxenv.Set{name: strings.ToLower(slip[1] + slip[2])})
			}
		}
	}
	for _, event := range f.events(logs.InvalidValue) {
		sameOption := func(name string) bool { return strings.HasSuffix(name, "_"+event.Value(0)) }
		if i := slices.IndexFunc(invalidNames, sameOption); i >= 0 {
			found[i].Severity, found[i].Evidence = finding.Error, append(found[i].Evidence, event.At)
		} else {
			found.add(finding.Error, quoted(event.At), "UCX refused the value of a variable whose name ends in %s.", event.Value(0)).
				Fix = "Correct or remove the value."
		}
	}
	return found
}

// valueProblem says what is wrong with a value, and whether it keeps UCX from starting.
func valueProblem(name, value string) (problem string, stops bool) {
	if err := ucxenv.CheckValue(name, value); err != nil {
		return err.Error(), true
	}
	switch word := strings.ToLower(value); name {
	case ucxenv.TXSegSize, ucxenv.RXSegSize:
		if word == "auto" || word == "inf" || word == "0" || strings.HasPrefix(word, "-") {
			return "UCX cannot open TCP with " + name + "=" + value + ": it needs a size such as 1m", true
		}
	case "UCX_PROTO_ENABLE":
		if slices.Contains([]string{"n", "no", "off", "0"}, word) {
			return name + "=" + value + " selects UCX's old protocols, which cannot get or put GPU memory over TCP", false
		}
	case ucxenv.TLS:
		if strings.Trim(value, "^,") == "" {
			return "UCX does not start with an empty " + name, true
		}
		if unknown := unknownTransports(value); len(unknown) > 0 {
			return name + " names " + strings.Join(unknown, " and ") + ", which UCX does not know as a transport", false
		}
	}
	return "", false
}

var (
	rendezvousVariable = regexp.MustCompile(`^UCX_(?:RNDV_|MAX_RNDV_|MIN_RNDV_)`)
	messageVariable    = regexp.MustCompile(`^UCX_(?:MAX_EAGER_(?:RAILS|LANES)|[ZB]COPY_THRESH)$`)
)

func (f *Facts) checkInert() findingList {
	var found findingList
	for _, config := range f.configs() {
		if _, set := config.Variables["NIXL_BACKEND"]; set {
			found.add(finding.Note, quoted(config.Quote("NIXL_BACKEND")), "Neither engine reads NIXL_BACKEND.").
				Fix = `vLLM takes "backends" in kv_connector_extra_config, and SGLang takes SGLANG_DISAGGREGATION_NIXL_BACKEND.`
		}
		if config.Option(engine.IBDevice) != "" && config.Option(engine.TransferBackend) == "nixl" && !f.pinsDevices() {
			found.add(warningIf(f.logged(engine.WaitTimedOut)), quoted(config.QuoteOption(engine.IBDevice)),
				"With the nixl backend, all but recent SGLang releases ignore --disaggregation-ib-device.").
				Fix = "Name the devices in UCX_NET_DEVICES, such as mlx5_0:1."
		}
	}
	if !f.mayUseTCP() {
		return found
	}
	for _, config := range f.effectiveConfigs() {
		for _, name := range config.Names() {
			if why := whyInert(config, name); why != "" && ucxenv.IsOption(name) && !f.Tuned.sets(name) {
				inert := found.add(finding.Note, quoted(config.Quote(name)), "%s", why)
				inert.Fix, inert.Commands = "Remove what does nothing, unless something else in the process needs it.", []string{"unset " + name}
			}
		}
	}
	return found
}

func whyInert(config *worker.Worker, name string) string {
	pipelined := switchedOn(config, ucxenv.RMAPipeline)
	switch {
	case name == ucxenv.RMAPipeline && pipelined && losesPipeline(config):
		return "The RMA pipeline is switched on, but is lost to a finite UCX_RNDV_THRESH, to UCX_TCP_PUT_ENABLE=n or to the chosen UCX_RNDV_SCHEME."
	case rendezvousVariable.MatchString(name) && !pipelined && (config.Engine != engine.TensorRT || config.Backend() == engine.NIXL): // TensorRT-LLM's own UCX backend does use them
		return "The rendezvous variables do nothing here: NIXL moves KV with get and put, which bypass rendezvous."
	case messageVariable.MatchString(name):
		return "The eager and copy thresholds do not change how UCX emulates get and put over TCP."
	case name == "UCX_TCP_MAX_BW":
		return "UCX_TCP_MAX_BW caps an estimate by which UCX picks lanes, not the traffic."
	case rdmaVariable.MatchString(name) && !allowsRDMA(config):
		return "The RDMA variables do nothing while UCX_TLS leaves RDMA out."
	}
	return ""
}

func losesPipeline(config *worker.Worker) bool {
	threshold, hasThreshold := config.Value("UCX_RNDV_THRESH")
	scheme, _ := config.Value(ucxenv.RndvScheme)
	return (hasThreshold && !strings.EqualFold(threshold, "inf")) || switchedOff(config, ucxenv.PutEnable) || scheme == "am" || scheme == "get_zcopy"
}
